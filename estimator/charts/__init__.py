"""Results in, Plotly figures out. Pages and exports share them."""
