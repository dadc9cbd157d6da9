"""Stable forms: what to compute in place of a formula that overflows or cancels."""
