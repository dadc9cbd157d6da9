"""The translations of PyTensor's ops, by family. Importing them fills the table."""

from graphc.pytensor.rules import (  # noqa: F401
    blockwise,
    control,
    elementwise,
    indexing,
    linalg,
    reductions,
    scan,
    shapes,
)
