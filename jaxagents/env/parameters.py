"""Environment parameters as they travel: the trainer describes each, and the environment draws its values."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias


class Distribution(NamedTuple):
    """`numbers` are a constant's value, a Gaussian's mean and deviation, or the ends of uniform intervals in turn."""

    kind: str  # A `sampler_type`.
    numbers: tuple[float, ...]
    seed: int = 0


Parameters: TypeAlias = Mapping[str, Distribution]
