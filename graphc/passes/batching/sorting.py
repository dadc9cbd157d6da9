"""Batching rules for sorting and searching."""
