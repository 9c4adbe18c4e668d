"""The ways that schedules round a size."""


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide, rounding up."""
    return -(-dividend // divisor)


def round_up(size: int, multiple: int) -> int:
    """Return the least multiple that is at least `size`."""
    return size + -size % multiple


def power_above(size: int) -> int:
    """Return the least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def power_below(size: int) -> int:
    """Return the greatest power of two that is at most `size`, or 1 if there is none."""
    return 1 << max(size, 1).bit_length() - 1
