"""Rules that move elements: views, indexing, updates and joins."""

from fuzz.writer import Code, rule


def _bound(g, x, axis):
    if g.chance(0.15):
        return g.scalar("int64", *range(-4, 7))
    return f"{x}.shape[{axis}] // 2" if g.chance(0.12) else g.pick("", "", "", 0, 1, 2, -1, -2)


def position(g, x, axis):
    """A scalar index that is in range. In a loop, it may change with the step."""
    counters = [y for y in g.pool if not y.ndim and y.dtype[0] == "i"]
    if counters and g.chance(0.8):
        return f"({g.pick(*counters)} + {g.pick(0, 0, 1, -2)}) % {x}.shape[{axis}]"
    return g.pick(0, -1, 1) if g.chance(0.6) else g.new([], "int64", x.shape[axis])


def basic_key(g, x):
    def entry(axis):
        if g.chance(0.18):
            return str(position(g, x, axis))
        if g.chance(0.3):
            return ":"
        return f"{_bound(g, x, axis)}:{_bound(g, x, axis)}{g.pick(*[''] * 6, ':-1', ':2', ':-3', ':5')}"

    return ", ".join(map(entry, range(g.axis(x) + 1)))


def advanced_key(g, x, axis=None):
    axis = g.axis(x) if axis is None else axis
    lead, counter = ":, " * axis, f"T.arange({x}.shape[{axis}])"
    dtype = g.pick("int64", "int64", "int64", "int32", "uint32")
    if g.chance(0.15):
        return f"{lead}{g.new(x.shape[axis:][:2], 'bool')}"
    if g.chance(0.2):
        turned = f"({counter} * 2 + {position(g, x, axis)}) % {x}.shape[{axis}]"
        return lead + g.pick(
            counter, f"{counter}[::-1]", f"{counter} // 2", f"-1 - {counter}", f"{counter} * 0", turned
        )
    if g.chance(0.25) and axis + 1 < x.ndim:
        return f"{lead}{counter}, {g.new([x.shape[axis]], dtype, x.shape[axis + 1])}"
    computed = [y for y in g.pool if y.dtype[0] == "i" and y.size < 500]
    if computed and g.chance(0.3):
        return f"{lead}{g.pick(*computed)} % {x}.shape[{axis}]"
    picked = g.random.choices(g.lengths + x.shape, k=g.pick(1, 1, 2))
    return lead + ", ".join(str(g.new(picked, dtype, n)) for n in x.shape[axis : axis + g.pick(1, 1, 2)])


@rule(7, rank=1)
def shuffle(g, x):
    order = g.random.sample(range(x.ndim), x.ndim)
    if g.chance(0.2):
        order.insert(g.axis(x), "x")
    return f"{x}.dimshuffle({order})"


@rule(4, rank=1)
def reshape(g, x):
    shape, axis, part = [Code(f"{x}.shape[{axis}]") for axis in range(x.ndim)], g.axis(x), g.pick(2, 3, 4)
    before, after = shape[:axis], shape[axis + 1 :]
    merged = [*before, Code(" * ".join(shape[axis : axis + 2])), *after[1:]]
    split = [*before, part, Code(f"{shape[axis]} // {part}"), *after]
    return f"{x}.reshape({g.pick([-1], shape[::-1], merged, [*before, -1, part, *after], split)})"


@rule(4)
def broadcast(g, x):
    model = g.new([g.length()], x.dtype)
    if g.chance():
        return f"T.alloc({x}, {model}.shape[0], *{x}.shape)"
    return f"T.shape_padright({x}) * {model}"


@rule(10, rank=1)
def select(g, x):
    return f"{x}[{basic_key(g, x) if g.chance(0.6) else advanced_key(g, x)}]"


@rule(2, rank=1)
def out_of_range(g, x):
    """Some call is likely to refuse this."""
    axis = g.axis(x)
    key = f"{':, ' * axis}{g.new(g.pick([], [g.length()]), 'int64', tuple(n + 1 for n in x.shape[axis]))}"
    return g.pick(f"{x}[{key}]", f"T.inc_subtensor({x}[{key}], 1)", f"{x} + {g.new([g.length()], x.dtype)}")


@rule(3, rank=1)
def stencil(g, x):
    lead = ":, " * g.axis(x)
    if g.chance():
        return f"{x}[{lead}1:] - {x}[{lead}:-1]"
    return f"T.{g.pick('set', 'inc')}_subtensor({x}[{lead}1:-1], {x}[{lead}2:] + {x}[{lead}:-2])"


@rule(10, rank=1)
def update(g, x, key=None):
    part = g.let(f"{x}[{key or (basic_key(g, x) if g.chance() else advanced_key(g, x))}]")
    new = f"{part} * 2" if g.chance(0.4) else g.partner(part)
    return f"T.{g.pick('set', 'inc')}_subtensor({part}, {new})"


@rule(4, rank=1)
def join(g, x):
    if g.chance(0.25):
        return f"T.stack([{x}, {g.twin(x)}], axis={g.random.randint(0, x.ndim)})"
    axis, shape = g.axis(x), list(x.shape)
    shape[axis] = g.length()
    parts = [x, g.new(shape, x.dtype) if g.chance() else g.twin(x), x][: g.pick(2, 2, 3)]
    return f"T.concatenate({g.random.sample(parts, len(parts))}, axis={axis})"


@rule(7, rank=1)
def composition(g, x):
    """Functions of the tensor layer, which combine primitives in ways that chance would not."""
    axis = g.axis(x)
    length, mode = f"{x}.shape[{axis}]", g.pick("constant", "edge", "reflect", "wrap")
    return g.pick(
        lambda: f"T.roll({x}, {g.pick(1, -2, f'{length} // 2', position(g, x, axis))}, {axis})",
        lambda: f"T.repeat({x}, {g.pick(2, 3)}, {axis})",
        lambda: f"T.repeat({x}, abs({g.new([x.shape[axis]], 'int64', 'whole')}), {axis})",
        lambda: f"T.tile({x}, 2)",
        lambda: f"T.{g.pick('tril', 'triu', 'diagonal', 'diag')}({x}, {g.pick(0, 1, -2)})",
        lambda: f"T.pad({x}, {g.pick(1, (0, 2))}, {mode!r})",
        lambda: f"T.diff({x}, axis={axis})",
        lambda: f"T.specify_shape({x}, {g.twin(x)}.shape)",
        lambda: f"T.take_along_axis({x}, T.argmax({g.twin(x)}, {axis}, keepdims=True), {axis})",
        lambda: f"T.bincount(({x} > 0.123).sum({axis}).ravel())",
        lambda: f"T.nonzero({x} > 0.123)[{axis}]",
        lambda: f"{x} + T.argmax({g.new(x.shape)}, {axis}, keepdims=True).astype({x.dtype!r})",
        lambda: f"{x} * ({g.twin(x)} > 0.123).any(axis=-1, keepdims=True)",
        lambda: f"{x} + T.cumsum(({x} > 0.123).astype('int8'), {axis}).astype({x.dtype!r})",
        lambda: f"{x} * T.arange(1, {x}.shape[-1] + 1).astype({x.dtype!r})",
    )()
