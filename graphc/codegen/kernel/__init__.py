"""The kernel IR: loops of stores of scalar expressions, and the steps around them."""
