"""The releases of PyTensor, PyMC and nutpie whose internals graphc knows."""

import importlib

# These are also the bounds of the extra `pymc` in pyproject.toml.
SUPPORTED = {"pytensor": ">=3.4,<3.5", "pymc": ">=6.5,<6.6", "nutpie": ">=0.16.11,<0.17"}
_REMEDY = "On Python 3.12 or later, run `pip install '.[pymc]'` in graphc's checkout."


def require_supported(*packages: str) -> None:
    """Imports each package, and raises ImportError unless its version is supported."""
    for name in packages:
        try:
            version = importlib.import_module(name).__version__
            from packaging.specifiers import SpecifierSet
        except ModuleNotFoundError as error:
            message = f"graphc needs {name}{SUPPORTED[name]} for this, but {error.name} is not installed."
            raise ModuleNotFoundError(f"{message}\n{_REMEDY}", name=error.name) from None
        if not SpecifierSet(SUPPORTED[name]).contains(version, prereleases=True):
            raise ImportError(f"graphc works with {name}{SUPPORTED[name]}, but found {version}.\n{_REMEDY}")
