"""Compiles a large module as several object files, on several threads. The machine code is the same."""

import re
import threading
from contextlib import ExitStack, suppress

from graphc.codegen.llvm.jit import compile_object
from graphc.codegen.llvm.target import Target

_FUNCTION = re.compile(r"^define (?:internal )?(.*) \{\n((?:(?!\}).*\n)*)\}$", re.MULTILINE)
_VARIABLE = re.compile(r"^@(?!\S+ = (?:internal|private) (?:unnamed_addr )?constant )", re.MULTILINE)
# In characters. A smaller part gains too little to pay for setting LLVM up.
_LEAST_PART = 8_000
_MOST_THREADS = 8


def split(source: str, most: int) -> list[str]:
    """At most that many modules, that link to the same program."""
    functions = _FUNCTION.findall(source)
    count = min(most, len(functions), len(source) // _LEAST_PART)
    # Each part gets its own copy of all that is not a function, which a variable would not survive.
    if count < 2 or _VARIABLE.search(common := _FUNCTION.sub("", source)):
        return [source]
    lengths, homes = [0] * count, {}
    for head, body in sorted(functions, key=lambda function: -len(function[1])):
        homes[head] = lengths.index(min(lengths))
        lengths[homes[head]] += len(body)

    def part(number: int) -> str:
        texts = [
            f"define {head} {{\n{body}}}" if homes[head] == number else f"declare {head}"
            for head, body in functions
        ]
        return "\n".join([common, *texts])

    return [part(number) for number in range(count)]


def compile_in_parts(source: str, target: Target, threads: int) -> list[bytes]:
    parts, objects = split(source, min(threads, _MOST_THREADS)), dict[str, bytes]()

    def compile_aside(part: str) -> None:
        with suppress(Exception):  # it is then compiled again below, where the error reaches the caller
            objects[part] = compile_object(part, target)

    with ExitStack() as helpers:
        for part in parts[1:]:
            with suppress(RuntimeError):  # the system may have no more threads to give
                helper = threading.Thread(target=compile_aside, args=[part], name="graphc compiler")
                helper.start()
                helpers.callback(helper.join)
        objects[parts[0]] = compile_object(parts[0], target)
    return [objects.get(part) or compile_object(part, target) for part in parts]
