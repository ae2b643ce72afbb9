"""How the benchmarks print a ratio."""

import statistics
from collections.abc import Iterable


def with_spread(ratios: Iterable[float]) -> str:
    """The median of the turns' ratios, and then the lowest and the highest."""
    turns = sorted(ratios)
    median, low, high = (f"{each:.{2 if each < 2 else 1 if each < 20 else 0}f}"
                         for each in (statistics.median(turns), turns[0], turns[-1]))
    return f"{median} ({low} to {high})"
