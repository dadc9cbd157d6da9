"""Linear algebra on the CPU: LAPACK, and generated code at the sizes where that is faster."""

# Importing these fills the table of routines.
from graphc.codegen.cpu.lapack import orthogonal, triangular  # noqa: F401
