"""Lowers convolution and pooling."""
