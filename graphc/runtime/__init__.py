"""Function objects, shared variables, and the loading of compiled code."""
