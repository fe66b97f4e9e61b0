from estimator.ui import compare_page, router

router.ensure()
compare_page.show()
