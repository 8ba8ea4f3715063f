"""Numbers and lists as they appear in sentences."""

from collections.abc import Sequence

_MOST_LISTED = 6


def number(value: float) -> str:
    """Returns three significant digits, or all the digits of a whole number up to a billion."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value + 0.0:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[object]) -> str:
    """Returns "1, 2 and 3". Of a long list, it names the first few and counts the rest."""
    words = [str(item) for item in items]
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1:,} more"]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def values_of(sensor: str, indices: Sequence[int]) -> str:
    """Returns the subject of a sentence."""
    return f"{'Value' if len(indices) == 1 else 'Values'} {listed(indices)} of sensor {sensor!r}"
