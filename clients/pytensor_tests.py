"""Runs PyTensor's own tests of its ops with graphc as the linker, and sorts the failures by cause.

    python clients/pytensor_tests.py CHECKOUT [--most N] [--results FILE] [TEST ...]

CHECKOUT has PyTensor's `tests/` and `conftest.py`. They run against the PyTensor that is installed. A failure
that the table below does not explain is run again on PyTensor's Python back end, and is an error unless it
fails there too, at the same line. This file is also the pytest plugin that sets the mode.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest

TENSOR = (
    "basic blockwise casting complex einsum elemwise extra_ops fft fourier functional interpolate keepdims"
    " math math_scipy optimize pad reshape shape sharedvar sort special subtensor xlogx"
)
TESTS = [
    "tests/scan/test_basic.py",
    "tests/scan/test_checkpoints.py",
    "tests/scan/test_views.py",
    "tests/scalar/test_loop.py",
    "tests/compile/test_builders.py",
    "tests/test_ifelse.py",
    "tests/test_raise_op.py",
    *(f"tests/tensor/test_{name}.py" for name in TENSOR.split()),
    "tests/tensor/linalg",
    "tests/tensor/signal",
    "tests/tensor/random/test_basic.py",
    "tests/tensor/random/test_op.py",
]
# For each cause, patterns that are searched for in the names of the tests that it makes fail.
CAUSES = {
    "looks for PyTensor's in-place or BLAS ops, or for an argument to be overwritten or viewed": [
        r"::test_(split_view|dot22_opt|specify_shape_inplace)\b",
        r"test_loop.py::test_elemwise_inplace",
        r"TestIfelse::test_(lazy_if|mixed_dtype|grad_lazy_if|multiple_out|multiple_out_crash)$",
        r"test_blockwise.py::TestInplace::",
        r"test_elemwise.py::(TestAddInplaceBroadcast::test_good|test_XOR_inplace|test_inplace_dtype_changed)",
        r"test_(schur|qz)_decomposition\[.*(real-not_batched_real|complex-not_batched_complex)",
    ],
    "looks into PyTensor's own way to run an inner graph": [
        r"::test_(monitor_mode|profile_info|scan_mode_compatibility|inner_fn_never_uses_jit_default_mode)\b",
    ],
    "gets the right error in other words": [
        r"TestSpecifyShape::test_(bad_shape|python_perform)",
        r"test_advanced1_inc_runtime_broadcast",
    ],
    "searches an array that is not sorted": [r"test_searchsortedOp_on_right_side"],
}
ANY_MODE = "fails on PyTensor's Python back end too"
UNEXPLAINED = "UNEXPLAINED"

_links = Counter()


def pytest_addoption(parser):
    parser.addoption("--back-end", choices=["graphc", "python"])
    parser.addoption("--most", type=int)
    parser.addoption("--results")


def pytest_sessionstart(session):
    """A test that names another mode or linker keeps its rewrites, but gets the same back end as the rest."""
    import pytensor
    from pytensor.compile import mode as modes

    import graphc.pytensor

    convert = graphc.pytensor.GraphcLinker.fgraph_convert

    def counted(*args, **kwargs):
        _links["count"] += 1
        return convert(*args, **kwargs)

    graphc.pytensor.GraphcLinker.fgraph_convert = counted
    is_ours = session.config.getoption("back_end") == "graphc"
    mode = graphc.pytensor.mode if is_ours else modes.Mode("py", "fast_run")
    pytensor.config.mode = mode
    modes.predefined_modes.update(dict.fromkeys(["FAST_RUN", "NUMBA", "CVM", "C"], mode))
    modes.predefined_modes["FAST_COMPILE"] = modes.Mode(mode.linker, "fast_compile")
    # "vm" is left, since PyTensor's ops run their inner graphs with it.
    modes.predefined_linkers.update(dict.fromkeys(["numba", "py", "cvm", "c|py", "c"], mode.linker))


def pytest_collection_modifyitems(config, items):
    """Keeps at most `--most` evenly spaced cases of each test."""
    if most := config.getoption("most"):
        cases = defaultdict(list)
        for item in items:
            cases[item.nodeid.partition("[")[0]].append(item)
        kept = {each[i * len(each) // most] for each in cases.values() for i in range(most)}
        _record(config, [(item.nodeid, "left out", "") for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.when == "call" or not report.passed:
        # A strict `xfail` that passes is reported as a failure with no exception.
        outcome = "passed" if call.excinfo is None else report.outcome
        if not _links.pop("count", 0) and outcome == "passed":
            outcome = "passed without compiling a function of graphc's"
        _record(item.config, [(item.nodeid, outcome, report.longreprtext if outcome == "failed" else "")])
    return report


def _record(config, rows):
    with open(config.getoption("results"), "a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def outcomes(checkout, back_end, tests, most=0, results=None):
    """Runs pytest, and gives the outcome of each test, and any traceback, by name."""
    here = Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as folder:
        results = Path(results or Path(folder, "results")).resolve()
        results.write_text("")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(here.parent), str(here.parent.parent)]),
            "PYTENSOR_FLAGS": f"cxx=,base_compiledir={folder},on_opt_error=raise,on_shape_error=raise",
            "GRAPHC_CACHE_MB": "0",
        }
        # With -P and this import mode, the checkout's own `pytensor/` does not hide the installed one.
        command = [sys.executable, "-P", "-m", "pytest", "--import-mode=importlib", "-p", here.stem]
        command += [
            "-p",
            "no:cacheprovider",
            "-c",
            os.devnull,
            "--rootdir=.",
            "--confcutdir=.",
            "-W",
            "ignore",
        ]
        command += ["-q", "-rN", "--tb=short", "--no-summary", "--benchmark-disable"]
        command += [f"--back-end={back_end}", f"--most={most}", f"--results={results}", *tests]
        status = subprocess.run(command, cwd=checkout, env=environment).returncode
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            sys.exit(f"pytest ended with status {status} on the back end {back_end}.")
        return {name: rest for name, *rest in map(json.loads, results.read_text().splitlines())}


def failing_lines(traceback):
    return re.findall(r"^tests/\S+:\d+", traceback, re.MULTILINE)


def cause_of(name):
    found = (cause for cause, patterns in CAUSES.items() if any(re.search(p, name) for p in patterns))
    return next(found, UNEXPLAINED)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("tests", nargs="*", default=TESTS, help="files or tests, if not the whole list")
    parser.add_argument("--most", type=int, default=0, help="the most cases to run of one parametrised test")
    parser.add_argument("--results", help="a file for each outcome and traceback, as lines of JSON")
    options = parser.parse_intermixed_args()

    ours = outcomes(options.checkout, "graphc", options.tests, options.most, options.results)
    causes = {name: cause_of(name) for name, (outcome, _) in ours.items() if outcome == "failed"}
    if unexplained := [name for name, cause in causes.items() if cause == UNEXPLAINED]:
        theirs = outcomes(options.checkout, "python", unexplained)
        for name, (outcome, traceback) in theirs.items():
            if outcome == "failed" and failing_lines(traceback) == failing_lines(ours[name][1]):
                causes[name] = ANY_MODE

    for outcome, count in Counter(outcome for outcome, _ in ours.values()).most_common():
        print(f"{count:6} {outcome}")
    print("The failures, by cause:")
    for cause, count in Counter(causes.values()).most_common():
        print(f"{count:6} {cause}")
    if names := [name for name, cause in causes.items() if cause == UNEXPLAINED]:
        sys.exit("\n".join(["Nothing explains these failures:", *names]))


if __name__ == "__main__":
    main()
