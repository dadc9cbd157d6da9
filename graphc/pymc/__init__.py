"""PyMC's models on graphc: the log density with graphc's own gradient, and sampling with nutpie."""

# ruff: noqa: E402
from graphc.pytensor.versions import require_supported as _require_supported

_require_supported("pymc", "nutpie")

from graphc.pymc.compiled import CompiledModel, compile_model
from graphc.pymc.density import logp_and_gradient
from graphc.pymc.sampling import sample

__all__ = ["CompiledModel", "compile_model", "logp_and_gradient", "sample"]
