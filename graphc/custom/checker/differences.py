"""Measures a slope by central differences, and how far the measurement can be trusted.

No one step suits all functions, so steps shrink until the differences settle. If they never do, the
point is at a kink or a jump, or rounding drowns the slope, and nothing is concluded.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graphc.ir.dtypes import Array

# Each step is this many times smaller than the last. Not a whole number, so that steps share no grid.
SHRINK = 4.3
# A claim that seems wrong is measured again, with steps that are this many times as long.
OTHER_STEPS = 0.618
# A claim is wrong only if it misses by this many times the measurement's estimated error.
MARGIN = 8


class Precision(NamedTuple):
    epsilon: float
    # A claim that is this close, relatively, is right.
    tolerance: float
    first_step: float
    step_count: int


DOUBLE, SINGLE = Precision(2.0**-52, 1e-4, 1e-3, 10), Precision(2.0**-23, 5e-3, 3e-2, 6)


class Slope(NamedTuple):
    claimed: float
    measured: float
    error: float
    # Claims that miss by no more than this are right, however exact the measurement.
    allowance: float

    @property
    def miss(self) -> float:
        return abs(self.claimed - self.measured)

    @property
    def size(self) -> float:
        return max(abs(self.claimed), abs(self.measured))

    @property
    def is_wrong(self) -> bool:
        return self.miss > self.allowance + MARGIN * self.error

    @property
    def is_informative(self) -> bool:
        return self.miss <= self.allowance or self.is_wrong or MARGIN * self.error < self.size / 2


class _Difference(NamedTuple):
    slope: float
    # How far the one-sided slopes are from it.
    bend: float
    # Its errors from the rounding of the outputs, and of the step itself.
    noise: float
    misstep: float


def _norm(x: Array) -> float:
    return float(np.linalg.norm(x))


class Differences:
    """Slopes at `x` of `terms(x).sum()`, whose gradient is claimed to be `gradient`.

    The terms are subtracted before they are summed, so those that a step leaves alone add no rounding.
    """

    def __init__(
        self, terms: Callable[[Array], Array], x: Array, gradient: Array, precision: Precision
    ) -> None:
        self._terms, self._x, self._precision = terms, x, precision
        self._gradient, self._centre = gradient.astype(np.float64), terms(x)
        self._sizes = np.where(np.isfinite(x), abs(x), 0).astype(np.float64)
        self._largest_term = float(abs(self._centre).max(initial=0))
        self._gradient_rounding = 100 * precision.epsilon * float(abs(gradient).max(initial=0))

    def along(self, direction: Array) -> Slope | None:
        """Steps are first in proportion to each element, as `log` needs, and then not, as `exp` does."""
        found = []
        for scale in (np.where(self._sizes > 0, self._sizes, 1), np.ones(())):
            if (slope := self._settled(direction * scale)) is not None:
                if slope.is_informative and not slope.is_wrong:
                    return slope
                if not slope.is_wrong or self._is_no_accident(slope, direction * scale):
                    found.append(slope)
        # A step can be lost in rounding, so any sign of a slope outweighs a flat result.
        return min(found, key=lambda slope: (not slope.measured, slope.error), default=None)

    def _is_no_accident(self, slope: Slope, direction: Array) -> bool:
        """Steps that are longer than the period of a wave or a sawtooth can settle on any slope."""
        spacing = self._precision.epsilon * self._sizes[direction != 0].max(initial=0)
        if not slope.measured and MARGIN * spacing > self._precision.first_step:
            return False  # no short step is possible, and the floats here may all lie on the same tooth
        again = self._settled(OTHER_STEPS * direction)
        if again is None:
            return False
        slack = self._precision.tolerance * abs(slope.measured) + MARGIN * (slope.error + again.error)
        return abs(again.measured - slope.measured) <= slack

    def _settled(self, direction: Array) -> Slope | None:
        length = _norm(direction)
        claimed = float((self._gradient * direction).sum()) / length
        allowance = self._precision.tolerance * abs(claimed) + self._gradient_rounding
        best: Slope | None = None
        previous, roughness, doubt, came_close = np.nan, [np.nan, np.nan], 0.0, False
        for measured, bend, noise, misstep in self._ladder(direction, length):
            if abs(measured - claimed) <= allowance:
                return Slope(claimed, measured, 0, allowance)
            came_close |= abs(measured - claimed) < abs(claimed) / 3
            if came_close and not measured:
                break  # the step has become too small to show
            rough = bend + abs(measured - previous)
            error = rough + noise + misstep
            if best is not None and error >= best.error:
                # Rounding has taken over. It was there a step earlier too, even if by luck it did not show.
                doubt = max(doubt, rough / SHRINK)
                break
            is_explained = rough <= 4 * noise or 9 * rough <= 3 * roughness[-1] <= roughness[-2]
            if is_explained or rough <= 0.02 * abs(measured):
                best = Slope(claimed, measured, error, allowance)
                # The op may round inside far more coarsely than its dtypes suggest.
                doubt = 0 if is_explained else 1e-3 * abs(measured)
                if 1000 * error < best.miss:
                    break
            previous, roughness = measured, [roughness[-1], rough]
        return best and best._replace(error=max(best.error, doubt))

    def _ladder(self, direction: Array, length: float) -> Iterator[_Difference]:
        x, centre, precision = self._x, self._centre, self._precision
        input_rounding = _norm((self._gradient * self._sizes)[direction != 0])
        for k in range(precision.step_count):
            step = precision.first_step / SHRINK**k
            ahead, behind = (self._terms(np.asarray(x + h * direction, x.dtype)) for h in (step, -step))
            moved = ahead != behind
            # If nothing moved, an intermediate of ordinary size may have absorbed the step: 1 + tiny.
            rounding = self._largest_term + (_norm(centre[moved]) if moved.any() else 1)
            width = 2 * step * length
            yield _Difference(
                float((ahead - behind).sum()) / width,
                _norm(ahead - 2 * centre + behind) / width,
                precision.epsilon * rounding / width,
                precision.epsilon * input_rounding / width,
            )
