"""Pickles of expressions, which Theano's programs make whenever they pickle a model.

They hold graphc's internal ops, so they load only in the version that made them. Nothing recurses: a variable
is stored as the list of the nodes behind it, in which each node refers only to earlier ones.
"""

from __future__ import annotations

import copyreg
import functools
import itertools
import pickle
import pkgutil
import sys
import zipfile
from collections.abc import Sequence
from io import BytesIO
from typing import IO, Any

import numpy as np

import graphc
from graphc.compat import variables
from graphc.custom.theano_op import FunctionOp
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import Origin
from graphc.ir.traversal import in_written_order
from graphc.ir.types import Shaped, TensorType
from graphc.ops.elementwise import ScalarFunction
from graphc.ops.scalar import FUNCTIONS, polygamma
from graphc.runtime.shared import SharedVariable

Reduced = tuple[Any, ...]
_NOT_NOTES = ("type", "data", "owner", "index", "_lengths", "_compiled")


def _notes(x: Variable) -> dict[str, Any]:
    return {key: value for key, value in vars(x).items() if key not in _NOT_NOTES}


def _require_version(version: str) -> None:
    if version != graphc.__version__:
        raise pickle.UnpicklingError(
            f"This pickle holds expressions of graphc {version}, which {graphc.__version__} cannot read. "
            "Load it with that version, and pickle only the shared variables."
        )


class _Version:
    def __reduce__(self) -> Reduced:
        return _require_version, (graphc.__version__,)


_VERSION = _Version()


def _output(version: None, nodes: Sequence[Apply], index: int) -> Variable:
    return nodes[-1].outputs[index]


def _reduce_variable(x: Variable) -> Reduced:
    if x.owner is None:
        return Variable, (x.type,), _notes(x)
    return _output, (_VERSION, in_written_order([x]), x.index), _notes(x)


def _node(op: Any, inputs: Sequence[Any], outputs: Sequence[tuple[Any, str | None]], origin: Origin) -> Apply:
    operands = [x if isinstance(x, Variable) else x[0].outputs[x[1]] for x in inputs]
    return Apply(op, operands, [Variable(*output) for output in outputs], origin)


def _reduce_node(node: Apply) -> Reduced:
    inputs = [x if x.owner is None else (x.owner, x.index) for x in node.inputs]
    return _node, (node.op, inputs, [(y.type, y.name) for y in node.outputs], node.origin)


def _scalar_function(name: str, parameters: tuple[Any, ...]) -> ScalarFunction:
    return polygamma(*parameters) if parameters else FUNCTIONS[name]


def _reduce_function_op(op: FunctionOp) -> Reduced:
    """An op that `as_op` made as a decorator has taken its function's name."""
    module, name = op._function.__module__, op._function.__qualname__
    if getattr(sys.modules.get(module), name, None) is op:
        return pkgutil.resolve_name, (f"{module}:{name}",)
    return type(op), (op._function, op.itypes, op.otypes, getattr(op, "infer_shape", None))


def register() -> None:
    copyreg.pickle(Variable, _reduce_variable)
    copyreg.pickle(variables.TensorVariable, _reduce_variable)
    copyreg.pickle(Constant, lambda x: (Constant, (x.type, x.data), _notes(x)))
    copyreg.pickle(FunctionOp, _reduce_function_op)
    copyreg.pickle(Apply, _reduce_node)
    copyreg.pickle(ScalarFunction, lambda op: (_scalar_function, (op.name, op.parameters)))
    for kind in (TensorType, Shaped, variables.TensorType):
        copyreg.pickle(kind, lambda kind: (TensorType, (kind.dtype, kind.broadcastable)))


class CompatUnpickler(pickle.Unpickler):
    """Theano's name for an unpickler that reads the files of Python 2."""


class StripPickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], protocol: int = 0, extra_tag_to_remove: Any = None) -> None:
        super().__init__(file, protocol)


def dump(obj: Any, file_handler: Any, protocol: int = pickle.DEFAULT_PROTOCOL) -> None:
    """Writes a zip file that `np.load` can open too: a pickle, and each array under its variable's name."""
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:
        names: dict[int, str] = {}
        # Each array is kept, so that no other takes its id.
        stored: dict[int, tuple[str, Any]] = {}

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: Any) -> str | None:
                if isinstance(item, SharedVariable) and item.name:
                    names[id(item.get_value(borrow=True))] = item.name
                if type(item) is not np.ndarray:
                    return None
                if id(item) not in stored:
                    stem, taken = names.get(id(item), f"array_{len(stored)}"), {"pkl", *archive.namelist()}
                    candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
                    stored[id(item)] = next(name for name in candidates if name not in taken), item
                    with archive.open(stored[id(item)][0], "w", force_zip64=True) as file:
                        np.lib.format.write_array(file, item)
                return f"ndarray.{stored[id(item)][0]}"

        pickled = BytesIO()
        Pickler(pickled, protocol).dump(obj)
        archive.writestr("pkl", pickled.getvalue())


def load(f: Any) -> Any:
    """Reads what `dump` wrote, here or under Theano."""
    with zipfile.ZipFile(f) as archive:

        @functools.cache
        def array(key: str) -> Any:
            with archive.open(key.partition(".")[2]) as file:
                return np.lib.format.read_array(file)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: str) -> Any:
                return array(key)

        return Unpickler(BytesIO(archive.read("pkl"))).load()
