"""Batching rules for convolution and pooling."""
