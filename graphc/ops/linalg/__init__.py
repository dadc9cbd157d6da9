"""Linear algebra on stacks of matrices: the factorisations, and the functions that are made of them."""
