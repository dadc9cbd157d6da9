"""Convolution on the tiles of the matrix product."""
