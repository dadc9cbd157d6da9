"""Loops: building them, their derivatives, and the passes that move work into and out of them."""
