from estimator.ui import router

router.run()
