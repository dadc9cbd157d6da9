"""Automatic differentiation, in reverse and forward mode."""
