"""Batching rules for linear algebra."""
