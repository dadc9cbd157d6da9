"""Linear algebra with NumPy's and SciPy's names, on matrices and on stacks of them."""

from typing import TYPE_CHECKING, NoReturn

from graphc.tensor.linalg.exponential import expm
from graphc.tensor.linalg.factorisations import cholesky, eigh, eigvalsh, qr, svd
from graphc.tensor.linalg.measures import det, matrix_rank, norm, slogdet
from graphc.tensor.linalg.products import kron, matrix_power, multi_dot
from graphc.tensor.linalg.systems import (
    cho_solve,
    inv,
    lstsq,
    pinv,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)

__all__ = [
    "cho_solve", "cholesky", "det", "eigh", "eigvalsh", "expm", "inv", "kron", "lstsq", "matrix_power",
    "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd",
    "tensorinv", "tensorsolve",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        no_complex = (
            " Its results are complex, and graphc has no complex tensors. For a symmetric matrix, use `eigh` "
            "or `eigvalsh`; for another, wrap NumPy's function with `graphc.as_op`."
        )
        hints = {"eig": no_complex, "eigvals": no_complex, "cho_factor": " Use `(cholesky(a), True)`."}
        raise AttributeError(f"graphc.tensor.linalg has no attribute {name!r}.{hints.get(name, '')}")
