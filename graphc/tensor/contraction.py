"""NumPy's `einsum`: reading subscripts, and making the operands agree with them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from numpy.typing import DTypeLike

from graphc.ir.graph import Variable
from graphc.ir.origin import misuse
from graphc.ops.contraction import MOST_LABELS, Factor, Labels, contract
from graphc.ops.gather import Gather
from graphc.ops.operands import describe, promoted
from graphc.ops.shape import Broadcast, CheckLengths, Iota, dimshuffle, drop_axes, lengths
from graphc.tensor.arguments import is_integer, require_few_axes
from graphc.tensor.conversion import retyped

_LETTERS = ascii_uppercase + ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _subscripts(sublist: Any) -> str:
    """A list of integers and Ellipsis, as subscripts."""
    if not isinstance(sublist, list | tuple) or not all(
        item is Ellipsis or (is_integer(item) and 0 <= item < len(_LETTERS)) for item in sublist
    ):
        message = "`einsum` takes subscripts first, or a list of labels from 0 to 51 after each operand"
        raise misuse(ValueError, f"{message}, not {sublist!r}.")
    return "".join("..." if item is Ellipsis else _LETTERS[item] for item in sublist)


def _subscripts_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if len(arguments) < 2:
        raise misuse(ValueError, "`einsum` needs subscripts and at least one operand.")
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]
    result = "->" + _subscripts(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_subscripts, arguments[1::2])) + result, arguments[:-1:2]


def _parts(term: str) -> tuple[str, bool, str]:
    """The letters before an ellipsis, whether there is one, and the letters after it."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise misuse(ValueError, f"The subscripts {term!r} must be letters, with at most one '...'.")
    return match[1], bool(match[2]), match[3]


def _names(term: str, x: Variable) -> list[str | int]:
    """A name for each axis. Those under an ellipsis are numbered from its end, as they broadcast."""
    before, ellipsis, after = _parts(term)
    rest = x.ndim - len(before + after)
    if rest < 0 or (rest and not ellipsis):
        raise misuse(ValueError, f"The subscripts {term!r} do not fit the axes of {describe(x)}.")
    return [*before, *range(-rest, 0), *after]


def _labels(subscripts: str, operands: Sequence[Variable]) -> tuple[list[Labels], Labels, list[str | int]]:
    """The labels of the operands and of the result, and the subscript that each label stands for."""
    left, arrow, right = subscripts.partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        message = f"The subscripts {subscripts!r} are for {len(terms)} operands, not {len(operands)}."
        raise misuse(ValueError, message)
    named = list(map(_names, terms, operands))
    counts = Counter(name for names in named for name in names)
    stacked = sorted(name for name in counts if isinstance(name, int))
    once = "".join(sorted(name for name, count in counts.items() if isinstance(name, str) and count == 1))
    before, ellipsis, after = _parts(right) if arrow else ("", True, once)
    if stacked and not ellipsis:
        raise misuse(ValueError, f"The result of {subscripts!r} needs '...' for its operands' further axes.")
    result: list[str | int] = [*before, *stacked, *after]
    if len(counts.keys() & result) < len(result):
        raise misuse(ValueError, f"The result of {subscripts!r} repeats a subscript, or has a new one.")
    if len(counts) > MOST_LABELS:
        raise misuse(ValueError, f"`einsum` takes at most {MOST_LABELS} different axes.")
    require_few_axes(len(result))
    number = list(counts).index
    return [tuple(map(number, names)) for names in named], tuple(map(number, result)), list(counts)


def _diagonals(x: Variable, labels: Labels) -> Factor:
    """Takes the diagonal of each set of axes that share a label."""
    purpose = "its other axes of the same subscript"
    for label in [label for label, count in Counter(labels).items() if count > 1]:
        same = [axis for axis, other in enumerate(labels) if other == label]
        rest = [axis for axis in range(x.ndim) if axis not in same]
        length = lengths(x)[same[0]]
        x = CheckLengths(tuple(same[1:]), purpose=purpose).apply(x, *[length] * len(same[1:]))
        x = Gather(len(rest)).apply(dimshuffle(x, rest + same), *[Iota().apply(length)] * len(same))
        labels = (*(labels[axis] for axis in rest), label)
    return Factor(x, labels)


def _product(a: Variable, b: Variable) -> Variable:
    product = a * b
    product.name = a.name
    return product


def _broadcast(factors: Sequence[Factor], subscripts: Sequence[str | int]) -> list[Factor]:
    """The factors with one length for each label. An axis that is known to stretch is dropped instead."""
    # Multiplying ranges checks their lengths and broadcasts them. Only the product's length is ever used.
    ranges: defaultdict[int, list[Variable]] = defaultdict(list)
    for number, (x, labels) in enumerate(factors):
        for axis, label in enumerate(labels):
            if not x.broadcastable[axis]:
                subscript = subscripts[label] if isinstance(subscripts[label], str) else "..."
                place = f"axis {axis} of {x.name or f'operand {number}'}"
                ranges[label].append(Iota().apply(lengths(x)[axis]))
                ranges[label][-1].name = f"subscript {subscript} of einsum, on {place}"
    common = {label: lengths(reduce(_product, each))[0] for label, each in ranges.items() if each[1:]}

    def stretched(x: Variable, labels: Labels) -> Factor:
        dropped = [axis for axis, label in enumerate(labels) if x.broadcastable[axis] and label in ranges]
        x, labels = drop_axes(x, dropped), tuple(a for axis, a in enumerate(labels) if axis not in dropped)
        shape = tuple(map(common.get, labels, lengths(x)))
        return Factor(x if shape == lengths(x) else Broadcast().apply(x, *shape), labels)

    return [stretched(*factor) for factor in factors]


def einsum(*operands: Any, dtype: DTypeLike | None = None, optimize: object = True) -> Variable:
    """NumPy's `einsum`, as in `einsum("...ij,jk->...ik", a, b)`.

    Whatever `optimize` is, operands are multiplied in pairs, in the order that is best for their lengths.
    """
    subscripts, given = _subscripts_and_operands(operands)
    values = promoted(given) if dtype is None else [retyped(x, dtype) for x in given]
    labels, result, names = _labels(subscripts, values)
    return contract(_broadcast(list(map(_diagonals, values, labels)), names), result)
