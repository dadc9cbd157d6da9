"""The CPU back end: vectors, threads, BLAS, and the function that runs a whole program."""
