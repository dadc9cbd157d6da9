"""The disk cache of compiled code. Whatever goes wrong in it costs a compilation, and nothing else."""
