"""Calls to LAPACK."""
