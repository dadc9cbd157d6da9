"""The compiled variants of a function: which shapes each takes, and why it was made."""
