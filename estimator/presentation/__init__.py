"""Results in, words and table rows out. The pages, the command line and the exports share them."""
