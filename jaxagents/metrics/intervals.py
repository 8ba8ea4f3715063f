"""How sure a mean is."""

from typing import Any

import numpy as np

_NORMAL_QUANTILE = 1.959964


def margin_of_mean(values: np.ndarray) -> Any:
    """Returns half the width of Student's 95% interval, over the first axis. It needs at least two values."""
    from scipy import special  # Training has no need to wait for it.

    count = len(values)
    return special.stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / count**0.5


def margin_of_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Returns half the width of Welch's 95% interval for the difference of two means. Each needs two values."""
    from scipy import special

    variances = np.array([each.var(ddof=1) / len(each) for each in (first, second)])
    if not variances.any():
        return 0.0
    freedom = variances.sum() ** 2 / np.sum(variances**2 / [len(first) - 1, len(second) - 1])
    return float(special.stdtrit(freedom, 0.975) * variances.sum() ** 0.5)


def is_clearly_higher(first: np.ndarray, second: np.ndarray) -> bool:
    """Returns whether that interval lies above 0."""
    return min(len(first), len(second)) > 1 and bool(first.mean() - second.mean() > margin_of_difference(first, second))


def interval_of_share(share: float, count: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval. If draws count as half, the true one is narrower."""
    weight = _NORMAL_QUANTILE**2 / count
    centre = (share + weight / 2) / (1 + weight)
    margin = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return max(centre - margin, 0.0), min(centre + margin, 1.0)
