"""Ways to look at graphs, and at the values that pass through them."""
