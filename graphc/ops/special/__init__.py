"""The scalar functions that only users need. A row, named in `__all__` here, is all that a new one takes."""

from graphc.ops.special.bessel import i0, i0e, i1, i1e, iv, ive, j0, j1, jv, kv, kve
from graphc.ops.special.elementary import cbrt, copysign, hypot, log1mexp, logit, xlog1py, xlogy
from graphc.ops.special.gammas import betaln, gamma, gammaln, psi, tri_gamma
from graphc.ops.special.incomplete import (
    betainc,
    betaincc,
    betaincinv,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
    log_betainc,
    log_betaincc,
    log_gammainc,
    log_gammaincc,
)
from graphc.ops.special.normal import erfcx, log_erfc, log_ndtr, ndtr, ndtri_exp, owens_t

__all__ = [
    "betainc", "betaincc", "betaincinv", "betaln", "cbrt", "copysign", "erfcx", "gamma", "gammainc",
    "gammaincc", "gammainccinv", "gammaincinv", "gammaln", "hypot", "i0", "i0e", "i1", "i1e", "iv", "ive",
    "j0", "j1", "jv", "kv", "kve", "log1mexp", "log_betainc", "log_betaincc", "log_erfc", "log_gammainc",
    "log_gammaincc", "log_ndtr", "logit", "ndtr", "ndtri_exp", "owens_t", "psi", "tri_gamma", "xlog1py",
    "xlogy",
]  # fmt: skip
