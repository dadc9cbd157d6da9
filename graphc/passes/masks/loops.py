"""How masks cross the edge of a derivative's loop: as further constants, sequences, carries and records."""

from collections.abc import Sequence
from dataclasses import replace

from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.graph import Constant, Variable
from graphc.ir.limits import once_per_level
from graphc.ir.traversal import identical, leaves
from graphc.ir.types import TensorType
from graphc.ops.loop import Carry, Loop, Operands, Record
from graphc.ops.shape import with_pattern
from graphc.passes.masks.algebra import NOWHERE, Factor, Mask, factor_of, merged
from graphc.passes.masks.driver import Masked, Masking, Outcome, Site, source_of, with_slopes


def _flags(x: Variable, axes: set[int]) -> Variable:
    """A placeholder for a mask of `x` that spans these axes."""
    return TensorType("bool", [axis not in axes for axis in range(-x.ndim, 0)])()


def _traits(f: Factor) -> tuple[object, ...]:
    return f.axes, f.keeps_nan, f.is_table


class _MaskedLoop:
    def __init__(self, loop: Loop, site: Site) -> None:
        self._loop, self._site, outer = loop, site, site.masking
        self._operands = dict(zip(loop.body.inputs, site.node.inputs, strict=False))
        moving = sum(1 << i for i, x in enumerate(self._operands.values()) if x in outer.masks)
        reached = zip(loop.carries, loop.influences, strict=False)
        self._carries = [c for c, bits in reached if bits & moving and c.current.dtype in DIFFERENTIABLE]
        # What each new placeholder stands for.
        self._constants: dict[Variable, Variable] = {}
        self._sequences: dict[Variable, Variable] = {}
        self._seeds = {
            x: tuple(self._inside(x, f) for f in outer.masks[self._operands[x]])
            for x in (*loop.constants, *loop.items)
            if self._operands[x] in outer.masks
        }
        self._varying = [x for x, given in self._operands.items() if outer.varies(given)]
        self._varying += [carry.current for carry in loop.carries]
        self._ranges = outer.ranges.inside(loop, site.node)
        self._invariants = set(loop.constants)
        for node in loop.body.nodes:
            if all(x in self._invariants or isinstance(x, Constant) for x in node.inputs):
                self._invariants.update(node.outputs)
        self._parameters = {x for x in loop.constants if source_of(self._operands[x]) in outer.parameters}

    def _inside(self, x: Variable, f: Factor) -> Factor:
        """The factor of a constant or a sequence, as a step sees it."""
        if -x.ndim - 1 not in f.spans:
            placeholder = f.value.type()
            self._constants[placeholder] = f.value
            is_indexed = f.is_indexed and self._site.masking.in_loop
            return replace(f, value=placeholder, source=None, is_indexed=is_indexed, is_sparse=False)
        placeholder = _flags(x, f.spans)
        self._sequences[placeholder] = f.spread(self._operands[x])
        return factor_of(placeholder, [f], is_indexed=False)

    def _start(self, carry: Carry) -> Mask:
        return self._site.masking.mask_of(self._operands[carry.current])

    def _step(self, carried: dict[Variable, Factor]) -> tuple[Masking, list[Variable]]:
        loop, wanted = self._loop, self._site.wanted
        seeds = self._seeds | {
            c.current: (carried[c.current],) if c.current in carried else () for c in self._carries
        }
        masking = Masking(seeds, self._varying, self._parameters)
        masking.in_loop, masking.ranges, masking.invariants = True, self._ranges, self._invariants
        needed = [c.next for c, flag in zip(loop.carries, wanted, strict=False) if flag or not c.is_sum]
        needed += [
            r.value for r, flag in zip(loop.records, wanted[len(loop.carries) + 1 :], strict=True) if flag
        ]
        return masking, masking.run(loop.body.nodes, loop.body.outputs, needed)

    def _settled(self) -> tuple[dict[Variable, Factor], Masking, list[Variable]]:
        """A factor for each carry that can have one, with the axes that all its values need; and the step."""
        carried = {
            c.current: self._carried(c, merged(self._start(c))) for c in self._carries if self._start(c)
        }
        refused: set[Variable] = set()
        while True:
            masking, outputs = self._step(carried)
            before, used = dict(carried), set(leaves(outputs)) if carried else set()
            for carry, following in zip(self._loop.carries, outputs, strict=False):
                x, mask = carry.current, masking.masks.get(following, ())
                if x not in masking.masks or x in refused:
                    continue
                new, old = merged(mask), carried.get(x)
                if not mask and old is not None and (old.value not in used or self._start(carry) is NOWHERE):
                    refused.add(x)
                    del carried[x]
                elif mask:
                    wider = self._carried(carry, new, old)
                    if old is None or _traits(wider) != _traits(old):
                        carried[x] = wider
            if carried == before:
                return carried, masking, outputs

    @staticmethod
    def _carried(carry: Carry, *factors: Factor | None) -> Factor:
        known = [f for f in factors if f is not None]
        placeholder = _flags(carry.current, set().union(*(f.spans for f in known)))
        is_table = any((f.is_table or f.is_indexed) and not (carry.is_sum and f.is_sparse) for f in known)
        return factor_of(placeholder, known, is_indexed=False, is_table=is_table, is_sparse=carry.is_sum)

    def _final(self, carry: Carry, value: Variable, carried: Factor, last: Mask) -> Factor:
        """A sum of sparse masks is sparse, so a loop around this one can go on with it."""
        is_sparse = carry.is_sum and self._start(carry) is NOWHERE and merged(last).is_sparse
        return factor_of(value, [*last, carried], is_table=carried.is_table, is_sparse=is_sparse)

    def results(self) -> list[Masked]:
        loop, node = self._loop, self._site.node
        carried, masking, outputs = self._settled()
        count, own = len(loop.carries), len(loop.records) - len(loop.carries)
        flags = self._site.wanted
        kept = {
            j: masking.masks.get(outputs[count + j], ())
            for j in range(own)
            if flags[count + 1 + j] and masking.masks.get(outputs[count + j])
        }
        leaves_masks = kept or any(
            flag and c.current in carried for c, flag in zip(loop.carries, flags, strict=False)
        )
        if identical(outputs, loop.body.outputs) and not leaves_masks:
            return [Masked(y, ()) for y in node.outputs]

        carries, starts = [], []
        for carry, following in zip(loop.carries, outputs, strict=False):
            if (f := carried.get(carry.current)) is not None:
                pattern = f.value.broadcastable
                new = merged(masking.masks.get(following, ())).spread(carry.current, f.spans)
                carries.append(Carry(f.value, with_pattern(new, pattern), "a mask", is_sum=carry.is_sum))
                start = merged(self._start(carry)).spread(self._operands[carry.current], f.spans)
                starts.append(with_pattern(start, pattern))
        factors = [(j, f) for j, mask in kept.items() for f in mask]
        records = [Record(f.spread(outputs[count + j]), "a mask") for j, f in factors]
        made = self._applied(loop.with_outputs(outputs), carries, starts, records)

        finals, steps, histories = (
            made[: count + len(carries)],
            made[count + len(carries)],
            made[count + len(carries) + 1 :],
        )
        ends = iter(finals[count:])
        found = [
            Masked(y, (self._final(c, next(ends), carried[c.current], masking.masks.get(y_next, ())),))
            if c.current in carried
            else Masked(y, ())
            for y, c, y_next in zip(finals, loop.carries, outputs, strict=False)
        ]
        masks: dict[int, Mask] = {}
        for (j, f), history in zip(factors, histories[own:], strict=False):
            masks[j] = (*masks.get(j, ()), factor_of(history, [f], is_indexed=False))
        others = [*histories[:own], *histories[own + len(records) :][:count]]
        return [*found, Masked(steps, ()), *(Masked(y, masks.get(j, ())) for j, y in enumerate(others))]

    def _applied(
        self, loop: Loop, carries: Sequence[Carry], starts: Sequence[Variable], records: Sequence[Record]
    ) -> Sequence[Variable]:
        """The outputs of the loop with these too. Its last records are still its carries."""
        own, given = len(loop.records) - len(loop.carries), loop.operands(self._site.node.inputs)
        pasts = (*loop.records[own:], *(Record(carry.current) for carry in carries))
        loop = replace(
            loop, carries=(*loop.carries, *carries), records=(*loop.records[:own], *records, *pasts)
        )
        used = set(loop.body.roots)
        constants, sequences = (
            {x: y for x, y in part.items() if x in used} for part in (self._constants, self._sequences)
        )
        loop = replace(
            loop, constants=(*loop.constants, *constants), items=(*loop.items, *sequences), family=object()
        )
        operands = Operands(
            [*given.constants, *constants.values()],
            [*given.initials, *starts],
            [*given.sequences, *sequences.values()],
            given.first,
            given.count,
        )
        return loop.apply(operands).outputs


@with_slopes(Loop)
@once_per_level
def through_loop(op: Loop, site: Site) -> Outcome:
    return _MaskedLoop(op, site).results()
