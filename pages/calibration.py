from estimator.ui import calibration_page, router

router.ensure()
calibration_page.show()
