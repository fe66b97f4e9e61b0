from estimator.ui import plan_page, router

router.ensure()
plan_page.show()
