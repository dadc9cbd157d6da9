"""Vector maths."""
