"""References for the functions that mpmath lacks, or cannot compute over their whole range."""

import itertools

import mpmath as mp
from scipy import special


def exact_erfcx(x):
    # mpmath cannot take erfc of the largest floats.
    if abs(x) > 1e9:
        return 1 / (x * mp.sqrt(mp.pi)) if x > 0 else mp.inf
    return mp.erfc(x) * mp.exp(mp.fmul(x, x, exact=True))


def exact_erfcinv(x):
    """Newton's method, from SciPy's value."""
    if x > 1:
        return -exact_erfcinv(2 - x)
    y = mp.mpf(special.erfcinv(max(float(x), 1e-323)))
    for _ in range(3):
        complement = mp.erfc(y)
        y += mp.log(complement / x) * complement * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y


def exact_erfinv(x):
    return mp.sign(x) * exact_erfcinv(1 - abs(x)) if abs(x) > 1e-10 else x * mp.sqrt(mp.pi) / 2


def exact_polygamma(order, x):
    # mpmath's asymptotic series stops at an absolute tolerance.
    with mp.extraprec(int(order * mp.log(abs(x) + 10, 2)) if x < 1e30 else 0):
        return mp.polygamma(order, x)


def exact_log_ndtr(x):
    if abs(x) > 1e9:
        return -x * x / 2 - mp.log(-x * mp.sqrt(2 * mp.pi)) if x < 0 else mp.mpf(0)
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def exact_ndtri_exp(y):
    """Newton's method, from SciPy's value."""
    if y < -1e40:
        return -mp.sqrt(-2 * y)
    x = mp.mpf(special.ndtri_exp(float(y)))
    for _ in range(2):
        slope = -x if x < -1e6 else mp.npdf(x) / mp.ncdf(x)
        x -= (exact_log_ndtr(x) - y) / slope
    return x


def exact_owens_t(h, a):
    """With t = sinh(u), the integrand is short and smooth whatever the slope."""
    end = mp.asinh(min(abs(a), 12 / abs(h)))
    mean = mp.quad(
        lambda s: mp.exp(-((h * mp.sinh(s * end)) ** 2) / 2) / mp.cosh(s * end),
        mp.linspace(0, 1, 5),
        method="gauss-legendre",
    )
    return mp.sign(a) * mp.exp(-h * h / 2) * mean * end / (2 * mp.pi)


def exact_betaln(a, b):
    with mp.extraprec(int(mp.log(abs(a) + abs(b) + 1, 2))):
        return (mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)).real


def fraction(terms):
    """b0 + a1 / (b1 + ...), by Lentz's method. mpmath's own series do not converge for large shapes."""
    _, value = terms(0)
    above, below = value, 0
    for n in itertools.count(1):
        a, b = terms(n)
        above, below = b + a / above, 1 / (b + a * below)
        value *= above * below
        if abs(above * below - 1) < mp.eps * 1e6:
            return value


def exact_gamma_tail(upper, a, x):
    density = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if x > a + 1:
        tail = density / fraction(lambda n: (n * (a - n), x - a + 2 * n + 1))
    else:
        tail = density / fraction(lambda n: (-(a + n // 2) * x if n % 2 else n // 2 * x, a + n))
    return tail if upper == (x > a + 1) else 1 - tail


def exact_beta_tail(upper, a, b, x):
    if not 0 < x < 1:
        return mp.nan
    if x > (a + 1) / (a + b + 2):
        return exact_beta_tail(not upper, b, a, mp.fsub(1, x, exact=True))

    def terms(n):
        m = n // 2
        top = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        return n and top * x / ((a + n - 1) * (a + n)), 1

    tail = mp.exp(a * mp.log(x) + b * mp.log1p(-x) - exact_betaln(a, b)) / a / fraction(terms)
    return 1 - tail if upper else tail


def exact_log_tail(tail, upper, *operands):
    rest = tail(not upper, *operands)
    return mp.log1p(-rest) if rest < 0.5 else mp.log(tail(upper, *operands))


def exact_bessel(function, scaled=False):
    def exact(v, x):
        value = function(v, x, maxprec=20_000) * (mp.exp(-abs(x)) if scaled else 1)
        return mp.nan if x < 0 and v % 1 else mp.re(value)

    return exact
