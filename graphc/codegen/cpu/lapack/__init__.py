"""Linear algebra on the CPU: LAPACK, and generated code at the sizes where that is faster."""
