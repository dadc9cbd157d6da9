"""Calling a compiled function from Numba's code."""
