"""`theano.config`: graphc's settings among Theano's flags, read from `.theanorc` and `THEANO_FLAGS`."""

import configparser
import os
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from graphc import settings
from graphc.compat import test_values
from graphc.compat.unavailable import GPU, out_of_scope
from graphc.settings import choose

# These are graphc's own.
_SHARED = ("floatX", "on_unused_input")
_ACTIVE = {
    "mode": "Mode", "compute_test_value": "off", "print_test_value": False, "profile": False,
    "NanGuardMode.nan_is_error": True, "NanGuardMode.inf_is_error": True, "NanGuardMode.big_is_error": True,
    "NanGuardMode.action": "raise",
}  # fmt: skip
# Other values of these would change results, so they are refused.
_FIXED = {"cast_policy": "custom", "int_division": "int"}
# Programs read and set these, but they steer machinery that graphc does not have.
_INERT = {
    "device": "cpu", "init_gpu_device": "", "force_device": False, "contexts": "",
    "assert_no_cpu_op": "ignore", "cxx": "", "linker": "cvm", "optimizer": "fast_run", "allow_gc": True,
    "optimizer_excluding": "", "optimizer_including": "", "optimizer_requiring": "",
    "print_active_device": True, "optimizer_verbose": False,
    "on_opt_error": "warn", "on_shape_error": "warn", "exception_verbosity": "low", "warn_float64": "ignore",
    "deterministic": "default", "openmp": False, "openmp_elemwise_minsize": 200000, "check_input": True,
    "compute_test_value_opt": "off", "pickle_test_value": True, "unpickle_function": True, "nocleanup": False,
    "reoptimize_unpickled_function": False, "cache_optimizations": False, "profile_memory": False,
    "profile_optimizer": False, "print_global_stats": False, "cycle_detection": "regular",
    "check_stack_trace": "off", "compiledir_format": "", "base_compiledir": os.path.expanduser("~/.theano"),
    "compiledir": os.path.expanduser("~/.theano"), "blas.ldflags": "", "gcc.cxxflags": "", "cuda.root": "",
    "dnn.enabled": "False", "dnn.conv.algo_fwd": "small", "dnn.conv.algo_bwd_data": "none",
    "dnn.conv.algo_bwd_filter": "none", "scan.allow_gc": False, "scan.allow_output_prealloc": True,
    "traceback.limit": 8, "unittests.rseed": "666", "warn.ignore_bug_before": "0.9", "vm.lazy": None,
}  # fmt: skip
# Any flag may be set in these sections. One that has not been set is False.
_SECTIONS = [
    "blas",
    "cmodule",
    "compile",
    "conv",
    "ctc",
    "cuda",
    "DebugMode",
    "dnn",
    "dnn.conv",
    "experimental",
    "gcc",
    "gpu",
    "gpuarray",
    "gpuelemwise",
    "lib",
    "magma",
    "metaopt",
    "NanGuardMode",
    "numpy",
    "nvcc",
    "optdb",
    "profiling",
    "scan",
    "tensor",
    "traceback",
    "unittests",
    "vm",
    "warn",
]
_BOOLEANS = {"True": True, "true": True, "1": True, "False": False, "false": False, "0": False}
_DEFAULTS: dict[str, Any] = _ACTIVE | _FIXED | _INERT


def _from_files() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment]
    paths = os.environ.get("THEANORC", "~/.theanorc").split(os.pathsep)
    parser.read(map(os.path.expanduser, paths), encoding="utf-8-sig")
    spellings = {name.lower(): name for name in (*_SHARED, *_DEFAULTS)}
    found = {
        option if section.lower() == "global" else f"{section}.{option}": value
        for section in parser.sections()
        for option, value in parser.items(section)
    }
    return {spellings.get(name.lower(), name): value for name, value in found.items()}


def _from_environment() -> dict[str, str]:
    entries = shlex.shlex(os.environ.get("THEANO_FLAGS", ""), posix=True)
    entries.whitespace, entries.whitespace_split = ",", True
    found = {}
    for entry in filter(None, map(str.strip, entries)):
        name, has_value, value = (part.strip() for part in entry.partition("="))
        name = name.removeprefix("global.")
        if has_value and (name in (*_SHARED, *_DEFAULTS) or name.rpartition(".")[0] in _SECTIONS):
            found[name] = value
        else:
            warnings.warn(f"THEANO_FLAGS has {entry!r}, which sets no flag; it is ignored.", stacklevel=2)
    return found


def _converted(name: str, value: Any) -> Any:
    default = _DEFAULTS.get(name)
    if isinstance(default, bool) and isinstance(value, str):
        return _BOOLEANS[choose(f"config.{name}", value, tuple(_BOOLEANS))]
    return int(value) if type(default) is int else value


class _Section:
    def __init__(self, values: dict[str, Any], prefix: str) -> None:
        vars(self).update(_values=values, _prefix=prefix)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        full = self._prefix + name
        if full in _SECTIONS:
            return _Section(self._values, f"{full}.")
        if full in _SHARED:
            return getattr(settings.config, full)
        if full in self._values or self._prefix:
            return self._values.get(full, False)
        raise AttributeError(f"`theano.config` has no flag {name!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        self._values[self._prefix + name] = _converted(self._prefix + name, value)

    def __delattr__(self, name: str) -> None:
        """Back to the default. `mock.patch` ends by deleting what it has set."""
        defaults = vars(settings.Config()) | _DEFAULTS
        setattr(self, name, defaults.get(self._prefix + name, False))


class Flags(_Section):
    """Theano's `config`. `floatX`, `mode` and `on_unused_input` also set those of `graphc.config`."""

    def __init__(self) -> None:
        super().__init__(dict(_DEFAULTS), "")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SHARED:
            setattr(settings.config, name, value)
            return
        if name in _FIXED and value != _FIXED[name]:
            raise out_of_scope(
                f"The flag {name}={value}", "graphc has one set of rules for dtypes; use `T.cast`."
            )
        if name in ("device", "init_gpu_device", "contexts") and value not in ("cpu", ""):
            error = out_of_scope(f"The flag {name}={value}", GPU)
            if self.force_device:
                raise error
            warnings.warn(f"{str(error).splitlines()[0]} The flag is ignored.", stacklevel=2)
            return
        if name == "mode":
            settings.config.mode = _graphc_mode(value)
        if name == "compute_test_value":
            test_values.set_policy(choose("config.compute_test_value", value, test_values.POLICIES))
        super().__setattr__(name, value)

    def _read(self, name: str) -> Any:
        section, _, option = name.rpartition(".")
        return getattr(_Section(self._values, section and f"{section}."), option)

    def load(self) -> None:
        """Reads the files that THEANORC names, or else `~/.theanorc`, and then THEANO_FLAGS."""
        settings.config.cast_policy, settings.config.on_symbolic_condition = "theano", "warn"
        found = _from_files() | _from_environment()
        for name in sorted(found, key=lambda name: name != "force_device"):
            setattr(self, name, found[name])

    @contextmanager
    def change_flags(self, args: Mapping[str, Any] | Any = (), **flags: Any) -> Iterator[None]:
        """Changes flags for the length of a `with` block or a decorated function."""
        wanted = dict(args) | flags
        before, graphc_mode = {name: self._read(name) for name in wanted}, settings.config.mode
        try:
            for name, value in wanted.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)
            if "mode" in wanted:  # graphc's may have been set by itself
                settings.config.mode = graphc_mode

    def __str__(self) -> str:
        return "\n".join(f"{name} = {self._read(name)!r}" for name in (*_SHARED, *self._values))


def _graphc_mode(mode: Any) -> str:
    return settings.MODES[choose("config.mode", getattr(mode, "graphc_mode", mode), tuple(settings.MODES))]


config = Flags()
