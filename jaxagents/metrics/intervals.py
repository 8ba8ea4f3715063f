"""How sure a mean is."""

from typing import Any

import numpy as np


def margin_of_mean(values: np.ndarray) -> Any:
    """Returns half the width of Student's 95% interval, over the first axis. It needs at least two values."""
    from scipy import special  # Training has no need to wait for it.

    count = len(values)
    return special.stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / count**0.5
