"""The factorisations that users ask for by name."""

from typing import Any, NamedTuple

from graphc.ir.graph import TensorLike, Variable
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.control import exactly_like
from graphc.ops.linalg import pseudoinverse, solve
from graphc.ops.linalg.algebra import diagonal, mirrored, required, transposed
from graphc.ops.linalg.lu import LUFactor
from graphc.ops.linalg.orthogonal import QR, Eigh, Vectors
from graphc.ops.linalg.roots import Sqrtm
from graphc.ops.shape import CheckLengths, filled_like, lengths
from graphc.ops.slicing import slice_axis
from graphc.tensor.linalg.arguments import flag, floats, matrices, option, squares, subject_for

_IS_LOWER = {"L": True, "U": False, "l": True, "u": False}
_QR_MODES: dict[str, Vectors] = {"reduced": "thin", "complete": "full", "r": "none"}


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Variable
    eigenvectors: Variable


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Variable
    S: Variable
    Vh: Variable


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Variable
    R: Variable


def cholesky(a: TensorLike, lower: bool = True, on_error: str = "raise") -> Variable:
    """The lower `L` with `L @ L.T = a`, or the upper `U` with `U.T @ U = a`. Only that triangle is read.

    With `on_error="nan"`, a matrix that is not positive definite gives NaN rather than a LinAlgError.
    """
    x = squares(floats(a)[0], "cholesky")
    subject = subject_for(x, on_error)
    if flag(lower, "lower"):
        return solve.cholesky(x, subject)
    return transposed(solve.cholesky(transposed(x), subject))


def cho_factor(a: TensorLike, lower: bool = False, *, on_error: str = "raise") -> tuple[Variable, bool]:
    """`(cholesky(a, lower), lower)`, for `cho_solve`. As in SciPy, the default is the upper factor."""
    return cholesky(a, lower, on_error), bool(lower)


def lu_factor(a: TensorLike) -> tuple[Variable, Variable]:
    """`(lu, piv)` of a square matrix, for `lu_solve`. A singular one leaves a zero on the diagonal of `lu`.

    `lu` has `U`, and below it `L` without its diagonal of ones. Swapping each row `i` of `a` in turn with
    row `piv[i]` gives `L @ U`.
    """
    factors, swaps = LUFactor().apply(squares(floats(a)[0], "lu_factor"))
    return factors, swaps


def sqrtm(A: TensorLike, *, on_error: str = "raise") -> Variable:
    """The principal square root: the `X` with `X @ X = A` whose eigenvalues have no negative real part.

    A negative eigenvalue would make it complex, so raises LinAlgError, or with `on_error="nan"` gives NaN.
    """
    x = squares(floats(A)[0], "sqrtm")
    (root,), subject = Sqrtm().apply(x), subject_for(x, on_error)
    message = (
        f"{subject} has no real principal square root: it may have a negative eigenvalue, or not be finite."
    )
    return root if subject is None else required(root, ~scalar.isnan(diagonal(root)), message)


def _eigen(a: Variable, lower: bool, vectors: bool, subject: str | None) -> list[Variable]:
    results = Eigh(lower, "thin" if vectors else "none").apply(a)
    if subject is None:
        return list(results)
    message = f"Eigenvalues did not converge: {subject} is probably not finite."
    return [required(x, abs(results[0]) >= 0, message) for x in results]


def eigh(a: TensorLike, UPLO: str = "L", *, on_error: str = "raise") -> EighResult:
    """The rising eigenvalues, and eigenvectors as columns, of a symmetric matrix given by one triangle."""
    x = squares(floats(a)[0], "eigh")
    return EighResult(*_eigen(x, option(UPLO, _IS_LOWER, "UPLO"), True, subject_for(x, on_error)))


def eigvalsh(
    a: TensorLike,
    b: TensorLike | None = None,
    lower: bool = True,
    *,
    UPLO: str | None = None,
    on_error: str = "raise",
) -> Variable:
    """The rising `w` for which `a @ v = w * v`, or `a @ v = w * (b @ v)` with a positive definite `b`.

    Both matrices are symmetric, and are given by the triangle that `lower`, or NumPy's `UPLO`, names.
    """
    if isinstance(b, str):  # NumPy's second argument
        b, UPLO = None, b
    lower = flag(lower, "lower") if UPLO is None else option(UPLO, _IS_LOWER, "UPLO")
    x, *metric = (squares(y, "eigvalsh") for y in floats(a, *[b] * (b is not None)))
    subject = subject_for(x, on_error)
    for y in metric:
        x = CheckLengths((x.ndim - 2, x.ndim - 1), purpose=y.label).apply(x, *lengths(y)[-2:])
        x = solve.whitened(
            solve.cholesky(y if lower else transposed(y), subject_for(y, on_error)), mirrored(x, lower)
        )
    return _eigen(x, lower, False, subject)[0]


def svd(
    a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, *, on_error: str = "raise"
) -> SVDResult | Any:
    """`(U, S, Vh)` with `a = (U * S) @ Vh` and falling singular values, or without `compute_uv` only `S`."""
    x = matrices(floats(a)[0], "svd")
    subject = subject_for(x, on_error)
    if not flag(compute_uv, "compute_uv"):
        return pseudoinverse.svd(x, "none", subject)[0]
    s, u, v = pseudoinverse.svd(x, "full" if flag(full_matrices, "full_matrices") else "thin", subject)
    return SVDResult(u, s, transposed(v))


def qr(a: TensorLike, mode: str = "reduced") -> QRResult | Any:
    """`(Q, R)` with `a = Q @ R`. With mode "complete" `Q` is square, and with "r" only `R` is returned."""
    x, vectors = matrices(floats(a)[0], "qr"), option(mode, _QR_MODES, "mode")
    r, *q = QR(vectors).apply(x)
    if vectors == "full":
        zeros = filled_like(slice_axis(x, x.ndim - 2, slice(lengths(r)[-2], None)), 0)
        r = exactly_like(Concatenate(x.ndim - 2).apply(r, zeros), x)
    return QRResult(q[0], r) if q else r
