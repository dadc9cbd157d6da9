"""Linear algebra, in NumPy's and SciPy's names."""
