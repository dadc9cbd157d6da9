"""PyTensor's functions on graphc. Importing this registers the linker "graphc" and the mode "GRAPHC"."""

# ruff: noqa: E402
from graphc.pytensor.versions import require_supported as _require_supported

_require_supported("pytensor")

from graphc.pytensor import backend as _backend
from graphc.pytensor.interface import python_ops, translate
from graphc.pytensor.linker import GraphcLinker, mode

__all__ = ["GraphcLinker", "mode", "python_ops", "translate"]

_backend.install()
