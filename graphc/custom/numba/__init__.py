"""Compiling users' functions with Numba. These modules import it."""
