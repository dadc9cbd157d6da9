"""Calls of NumPy's everyday functions, by topic. Each is `f(xp, m, v)`, for NumPy and for `graphc.tensor`.

`m` is a matrix, and `v` is as long as its rows.
"""

import numpy as np


def gapped(xp, x):
    return xp.where(x > 0.9, np.nan, x)


def whole(x):
    return (x * 3).astype("int16")


ARRAYS = [
    lambda xp, m, v: [xp.array([[v[0], v[1]], [m[0, 0], m[1, 0]]]), xp.asarray(m), xp.array(v, ndmin=3)],
    lambda xp, m, v: [xp.array([[v[0], 0.1], (2, m[0, 0])], "float64"), xp.asarray([v, 2 * v], "float64")],
    lambda xp, m, v: [xp.copy(v), xp.astype(v, "float64"), m.mT, xp.matrix_transpose(m[None])],
    lambda xp, m, v: [*xp.atleast_1d(v[0], m), *xp.atleast_2d(v[0], v), *xp.atleast_3d(v[0], v, m)],
    lambda xp, m, v: [*xp.broadcast_arrays(m[:, :1], v, whole(v[0])), xp.permute_dims(m, (1, 0))],
    lambda xp, m, v: [xp.fliplr(m), xp.flipud(m), xp.rot90(m), xp.rot90(m, -1), xp.rot90(m[None], 2, (2, 0))],
    lambda xp, m, v: [
        xp.column_stack([v, m.T]),
        xp.dstack([v, v]),
        xp.dstack([m, m]),
        xp.concat([m, v], axis=None),
    ],
    lambda xp, m, v: [xp.block([[m, m[:, :1]], [v, v[0]]]), xp.block([v[0], v]), xp.block([[[m]], [[m]]])],
    lambda xp, m, v: [*xp.array_split(m, 3, 1), *xp.array_split(v, 7), *xp.array_split(v, [1, -1])],
    lambda xp, m, v: [*xp.hsplit(xp.tile(m, 2), 2), *xp.hsplit(v, [1]), *xp.vsplit(m, [1])],
    lambda xp, m, v: [*xp.dsplit(m[None], [2]), xp.diagflat(m, 1), xp.resize(m, (2, 9)), xp.resize(v[:0], 2)],
]
EDITS = [
    lambda xp, m, v: [xp.append(m, v), xp.append(m, [v], 0), xp.append(v, v[0])],
    lambda xp, m, v: [
        xp.delete(m, -1),
        xp.delete(m, 0, 1),
        xp.delete(v, [0, 0, -1]),
        xp.delete(v, v.argmax()),
    ],
    lambda xp, m, v: [xp.delete(m, slice(None, None, 2), 1), xp.delete(v, [])],
    lambda xp, m, v: [xp.insert(m, 1, v, 0), xp.insert(m, -1, 0.5, 1), xp.insert(v, v.argmin(), v[:2])],
    lambda xp, m, v: [xp.insert(v, [2, 0, 2], v[:3]), xp.insert(m, [1], m, 1), xp.insert(m, slice(2), 7, 1)],
    lambda xp, m, v: [xp.select([m > 1, v > 0], [m, v], 0.5), xp.select([v > 0], [v]), xp.clip(v, max=0.1)],
    lambda xp, m, v: [m[xp.triu_indices_from(m, 1)], m[xp.tril_indices_from(m)], m[xp.ix_([1, 0], [2, 0])]],
    lambda xp, m, v: [m[xp.diag_indices(2)], m[xp.diag_indices_from(m[:2, :2])]],
]
PRODUCTS = [
    lambda xp, m, v: [xp.inner(m, m), xp.inner(m, v), xp.inner(v[0], m), xp.vdot(m, m.T), xp.kron(m, v)],
    lambda xp, m, v: [xp.vecdot(m, v), xp.vecdot(m.T, v, axis=0)],
]
FILTERS = [
    lambda xp, m, v: [xp.convolve(m.ravel(), v, mode) for mode in ("full", "same", "valid")],
    lambda xp, m, v: [xp.correlate(v, m.ravel(), mode) for mode in ("full", "same", "valid")],
]
SAMPLES = [
    lambda xp, m, v: [*xp.gradient(m), xp.gradient(m, 0.5, axis=1, edge_order=2), *xp.gradient(m, 2, v[0])],
    lambda xp, m, v: [xp.gradient(m, xp.exp(v).cumsum(), axis=-1, edge_order=n) for n in (1, 2)],
    lambda xp, m, v: [xp.trapezoid(m), xp.trapezoid(m, v), xp.trapezoid(m.T, v, axis=0), xp.trapezoid(v, m)],
    lambda xp, m, v: [xp.trapezoid(m, dx=v[0], axis=0), xp.trapezoid(v[:1]), xp.trapezoid(v[:0])],
    lambda xp, m, v: [xp.diff(m, prepend=v[0]), xp.diff(m, 2, 0, append=m), xp.ediff1d(m, v, v[0])],
    lambda xp, m, v: [xp.unwrap(m * 4), xp.unwrap(m, 1.5, 0, period=2)],
    lambda xp, m, v: [xp.logspace(v, m, 3), xp.logspace(v[0], v[1], 4, False, 2 + v * v, axis=-1)],
    lambda xp, m, v: [
        xp.geomspace(v, v * 50, 4, dtype=v.dtype),
        xp.geomspace(v[0], v[0] / 3, 1, dtype=v.dtype),
    ],
]
POLYNOMIALS = [
    lambda xp, m, v: [xp.polyval(v, m), xp.polyval([v[0], v[1]], m), xp.polyval(m, v), xp.polyval(v[:0], v)],
    lambda xp, m, v: [xp.polyadd(v, v[1:]), xp.polysub(v[:1], v)],
    lambda xp, m, v: [p.astype(v.dtype) for p in (xp.polyder(v, 2), xp.polyint(v), xp.polyint(v, 2, v[:2]))],
    lambda xp, m, v: [p.astype(v.dtype) for p in (xp.vander(v), xp.vander(v, 2, True), xp.vander(v, 0))],
    lambda xp, m, v: [p.astype(v.dtype) for p in (xp.polyfit(v, m.T, 1), xp.polyfit(v, m[0], 1, w=m[1]))],
]
MISSING = [
    lambda xp, m, v: [xp.nansum(gapped(xp, m)), xp.nanprod(gapped(xp, m), 0), xp.nanmean(gapped(xp, m), 1)],
    lambda xp, m, v: [xp.nanvar(gapped(xp, m), ddof=1), xp.nanstd(gapped(xp, m), 1, keepdims=True)],
    lambda xp, m, v: [xp.nanmax(gapped(xp, m), 1), xp.nanmin(gapped(xp, m)), xp.nanmedian(gapped(xp, m), 1)],
    lambda xp, m, v: [xp.nancumsum(gapped(xp, m)), xp.nancumprod(gapped(xp, m), 1)],
    lambda xp, m, v: [xp.nanquantile(gapped(xp, m), 0.3), xp.nanpercentile(gapped(xp, m), [10, 100], 1)],
    lambda xp, m, v: [xp.nanargmax(gapped(xp, m), 1), xp.nanargmin(gapped(xp, m), keepdims=True)],
]
STATISTICS = [
    lambda xp, m, v: [xp.average(m), *xp.average(m, 0, returned=True), xp.average(m, weights=m * m)],
    lambda xp, m, v: [*xp.average(m, 1, v * v, True, keepdims=True), xp.average(m[None], (2, 1), m.T**2)],
    lambda xp, m, v: [c.astype(m.dtype) for c in (xp.corrcoef(m), xp.corrcoef(m[0], v), xp.corrcoef(v))],
    lambda xp, m, v: [xp.amax(m, 0), xp.amin(m), np.maximum.accumulate(m, 1), np.minimum.accumulate(m)],
    lambda xp, m, v: [*xp.histogram(m, 3), *xp.histogram(m, 4, (-1, 1), weights=m * v)],
    lambda xp, m, v: [xp.histogram(m, [-9, 0, 9.5], density=True)[0], xp.histogram_bin_edges(v, 2)],
    lambda xp, m, v: [xp.digitize(m, xp.sort(v)), xp.digitize(m, xp.sort(v)[::-1], True), xp.digitize(v, [])],
    lambda xp, m, v: [xp.isin(whole(m), whole(v)), xp.isin(whole(m), [0, 1], invert=True), xp.isin(v, v[:0])],
    lambda xp, m, v: [xp.lexsort((m, m > 0)), xp.lexsort((m, m > 0), 0), xp.apply_along_axis(xp.diag, 0, m)],
]
ELEMENTS = [
    lambda xp, m, v: [xp.sinc(m), xp.fabs(m), xp.absolute(m), xp.positive(m), xp.conjugate(m), *xp.modf(m)],
    lambda xp, m, v: [xp.fmax(m, v), xp.fmin(m, v), xp.fmod(m, v), xp.remainder(m, v), xp.logaddexp2(m, v)],
    lambda xp, m, v: [xp.degrees(v), xp.radians(v), xp.float_power(m * m, v), xp.heaviside(m, v), xp.rint(m)],
    lambda xp, m, v: [
        xp.asin(v / 9),
        xp.acos(v / 9),
        xp.atan(v),
        xp.atan2(m, v),
        xp.asinh(v),
        xp.atanh(v / 9),
    ],
    lambda xp, m, v: [xp.acosh(2 + v * v), xp.round(m, 2), xp.around(m * 90, -1), m.round(1), xp.fix(m)],
    lambda xp, m, v: [xp.signbit(m), xp.array_equal(m, m), xp.array_equal(v, v[1:]), xp.array_equal(m, v)],
]
if np.lib.NumpyVersion(np.__version__) >= "2.2.0":
    ARRAYS.append(lambda xp, m, v: list(xp.unstack(xp.stack([v, -v], 1), axis=1)))
    PRODUCTS.append(lambda xp, m, v: [xp.matvec(m, m), xp.vecmat(v, m.T)])
    STATISTICS += [
        lambda xp, m, v: [xp.cumulative_sum(v), xp.cumulative_sum(m, axis=1, include_initial=True)],
        lambda xp, m, v: [xp.cumulative_prod(m, axis=0, dtype="float64", include_initial=True)],
    ]
TOPICS = {name.lower(): cases for name, cases in vars().items() if name.isupper()}

# The lengths of their results depend on the values, so they do not batch.
SEARCHES = [
    lambda xp, m, v: [xp.argwhere(m > 0), xp.argwhere(v[0] > 0), xp.argwhere(m > 9), *xp.where(m > 0)],
    lambda xp, m, v: [xp.extract(m > 0, m), xp.delete(v, v > 0), m[xp.ix_([0], v > 0)]],
    lambda xp, m, v: [xp.trim_zeros(m.ravel() * (m.ravel() > 0), side) for side in ("f", "b", "fb")],
    lambda xp, m, v: [f(m[1:], m[:2]) for f in (xp.union1d, xp.intersect1d, xp.setdiff1d, xp.setxor1d)],
    lambda xp, m, v: [xp.intersect1d(whole(m), whole(v)), xp.setdiff1d(m.ravel(), m[0], True)],
]
