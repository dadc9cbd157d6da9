"""Variables that keep a value between calls."""

from __future__ import annotations

import itertools
import operator
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from graphc.ir.arrays import as_array
from graphc.ir.dtypes import Array
from graphc.ir.garbage import make_room
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import current_origin, misuse
from graphc.ir.types import TensorType
from graphc.ops.call import Assign
from graphc.runtime.substitute import standing_for

_storages: WeakSet[Storage] = WeakSet()
_storage_numbers = itertools.count()
# kDLCUDA and kDLCUDAManaged.
_DLPACK_GPUS = (2, 13)


class Remote:
    """A value that is on a GPU. Native code refuses it, and so has it brought back."""

    shape: tuple[int, ...]
    nbytes: int

    def copy(self) -> Array:
        """On the host."""
        raise NotImplementedError

    def internal(self, borrow: bool) -> Any:
        """The device's array, or a copy of it there."""
        raise NotImplementedError


def is_on_device(value: Any) -> bool:
    if type(value) is np.ndarray:
        return False
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_GPUS
    return hasattr(value, "__cuda_array_interface__")


class Storage:
    """Holds a value. An update puts a new array in `cell`, a list of one item that native code can read."""

    def __init__(self, value: Array | Remote) -> None:
        self.cell = [value]
        self.lock = threading.RLock()
        # Calls take their locks in this order, so they cannot deadlock.
        self.number = next(_storage_numbers)
        _storages.add(self)

    def move(self, value: Array | Remote, moved: Array | Remote) -> None:
        """Keeps the same value in another place or layout, unless a newer one has been stored.

        It takes no lock, since its caller may hold those of other variables, out of order.
        """
        if self.cell[0] is value:
            self.cell[0] = moved

    def on_host(self) -> Array:
        """A value is in one place only, so that whoever borrows it can change it."""
        if not isinstance(value := self.cell[0], Remote):
            return value
        self.move(value, copy := value.copy())
        return copy if isinstance(newest := self.cell[0], Remote) else newest


def holding_locks(storages: Sequence[Storage], action: Callable[[], Any]) -> Any:
    """Each step here is one call into C, so Ctrl-C cannot come between a lock and the note of it."""
    held: list[bool] = []
    releasing = map(operator.call, itertools.compress([storage.lock.release for storage in storages], held))
    try:
        held.extend(map(operator.call, [storage.lock.acquire for storage in storages]))
        return action()
    finally:
        _ = [*releasing]


def _reset_locks() -> None:
    for storage in _storages:
        storage.lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_reset_locks)


class SharedVariable(Variable):
    """A variable with a value, which functions read and may update. `graphc.shared` makes one.

    If `default_update` is set to an expression, every later function that uses the variable stores that.
    """

    default_update: Variable | None = None

    def __init__(
        self, type: TensorType, storage: Storage, name: str | None, strict: bool, allow_downcast: bool | None
    ) -> None:
        super().__init__(type, name)
        self.storage, self.strict, self.allow_downcast = storage, strict, allow_downcast
        self.declared_at = current_origin()

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Array:
        """A copy of the value. With `borrow`, the array itself, which is current until the next update.

        With `return_internal_type`, a value that is on a GPU stays there.
        """
        if return_internal_type and isinstance(value := self.storage.cell[0], Remote):
            return value.internal(borrow)  # type: ignore[no-any-return]
        return self.storage.on_host() if borrow else self.storage.cell[0].copy()

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Stores a copy of `new_value`, or with `borrow` the array itself if it can. The shape may change."""
        value = self._converted(new_value, self.strict, self.allow_downcast, copy=not borrow)
        with self.storage.lock:
            self.storage.cell[0] = value

    def _converted(
        self, value: Any, strict: bool = False, allow_downcast: bool | None = None, copy: bool = False
    ) -> Array | Remote:
        try:
            if is_on_device(value):
                from graphc.runtime.cuda.arrays import filtered

                return filtered(self.type, value, strict, allow_downcast, copy)
            array: Array = self.type.filter(value, strict, allow_downcast)
        except TypeError as error:
            message = (
                f"Bad value for shared variable {self.label} ({self.type}): {error}.\n{current_origin()}"
            )
            raise TypeError(message) from None
        return array.copy() if copy else array

    def checked_value(self) -> Array:
        """The array itself, made usable again if whoever borrowed it has changed its layout."""
        value = self.storage.on_host()
        self.storage.move(value, self._converted(value))
        return self.storage.on_host()

    def zero(self, borrow: bool = False) -> None:
        """Stores zeros of the present shape. `borrow` has no effect."""
        self.set_value(np.zeros(self.storage.cell[0].shape, self.dtype), borrow=True)

    @property
    def label(self) -> str:
        return repr(self.name) if self.name else f"an unnamed shared {self.type}"

    def clone(self) -> SharedVariable:
        """Another variable on the same storage."""
        return SharedVariable(self.type, self.storage, self.name, self.strict, self.allow_downcast)


def snapshot(variables: Sequence[SharedVariable]) -> list[Array | Remote]:
    """Their values at one moment: one call into C reads them all, so no update can come half way."""
    return list(map(operator.itemgetter(0), [variable.storage.cell for variable in variables]))


def values_of(variables: Sequence[SharedVariable]) -> list[Array]:
    """The same, on the host."""
    for variable in variables:
        variable.checked_value()
    return [value.copy() if isinstance(value, Remote) else value for value in snapshot(variables)]


def store_values(variables: Sequence[SharedVariable], values: Sequence[Array | Remote]) -> None:
    """All or none: one call into C stores them, so no signal handler can run half way."""
    cells = [variable.storage.cell for variable in variables]
    list(map(operator.setitem, cells, itertools.repeat(0), values))


def _empty_like(value: object) -> Array:
    from graphc.runtime.cuda.device import current_device

    with (device := current_device()).ordered():
        array = device.adopt(value)
    return as_array(np.empty([0] * array.ndim, array.dtype))


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Iterable[bool] | None = None,
) -> SharedVariable:
    """A variable that holds a copy of `value`, and has its dtype and rank.

    With `borrow`, it holds the array itself if it can. `strict` and `allow_downcast` say which
    values `set_value` accepts later.
    """
    try:
        # Of an array on a GPU, this needs only the dtype and the rank.
        array = _empty_like(value) if is_on_device(value) else as_array(value)
        kind = TensorType(array.dtype, [False] * array.ndim if broadcastable is None else broadcastable)
    except TypeError as error:
        raise misuse(TypeError, f"Cannot make a shared variable of this value: {error}.") from None
    make_room(array.nbytes)
    variable = SharedVariable(kind, Storage(array), name, strict, allow_downcast)
    variable.set_value(value if is_on_device(value) else array, borrow)
    return variable


shared.__module__ = "graphc"  # the name that the first pickles used


def assign(variable: SharedVariable, value: TensorLike) -> Variable:
    """`value`, which every function whose graph contains it stores in the shared variable after a call.

    Like a `default_update`, it is switched off by `no_default_updates`. Within the call, the variable
    keeps its old value. Inside `scan`, each step sees what the step before it assigned.
    """
    if not isinstance(variable, SharedVariable):
        raise misuse(TypeError, f"`assign` needs a shared variable to store in, not {variable!r}.")
    return Assign().apply(standing_for(variable, value, "assigned value"), variable)
