"""`check_overrides`: compares the gradients that users wrote with their own forward passes."""
