"""`function(..., profile=True)`. Nothing here is loaded without the flag."""
