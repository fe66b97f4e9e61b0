from estimator.ui import estimate_page, router

router.ensure()
estimate_page.show("pretraining")
