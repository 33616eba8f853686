"""Figures as people read them."""

import math
from collections.abc import Iterable, Sequence

_NUMBERS = "", "thousand ", "million ", "billion ", "trillion "
_PREFIXES = "", "k", "M", "G", "T", "P"


def digits(value: float) -> str:
    """Three significant digits, and no exponent for the sizes that occur."""
    return f"{float(f'{value:.3g}'):,g}"


def _scaled(value: float, names: Sequence[str]) -> str:
    power = min(int(math.log10(max(value / 0.9995, 1)) // 3), len(names) - 1)
    return f"{digits(value / 1000**power)} {names[power]}"


def rate(value: float, unit: str) -> str:
    """As in "4.2 million steps/s"."""
    return f"{_scaled(value, _NUMBERS)}{unit}/s"


def metric_rate(value: float, unit: str) -> str:
    """As in "4.2 GB/s"."""
    return f"{_scaled(value, _PREFIXES)}{unit}/s"


def duration(seconds: float) -> str:
    return f"{digits(seconds)} s" if seconds >= 0.9995 else f"{digits(1000 * seconds)} ms"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}"


def columns(rows: Iterable[Sequence[str]], sides: str) -> str:
    """A plain table. `sides` has "<" or ">" for each column."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(template.format(*row).rstrip() for row in table)
