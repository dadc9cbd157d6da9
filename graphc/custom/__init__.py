"""Ops that users define, and the gradients that they give them."""
