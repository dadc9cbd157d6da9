"""Rounding of integers that are known at compile time."""


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return divide_up(a, multiple) * multiple


def power_of_two_at_least(a: int) -> int:
    return 1 << max(a - 1, 0).bit_length()


def power_of_two_at_most(a: int) -> int:
    """The largest power of two up to `a`, or 1 if there is none."""
    return 1 << max(a, 1).bit_length() - 1
