"""What the stepping thread spends its time on, and what would make the run faster."""

from collections.abc import Mapping
from typing import NamedTuple

_PARTS = ("environment",), ("decode", "act", "collect"), ("learn",)  # The timers of each share.
_WORTH_HIDING = 0.25


class Shares(NamedTuple):
    """The shares sum to 1. With `threaded`, learning counts only while it holds up the stepping."""

    environment: float
    acting: float
    learning: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {share:.0%}" for name, share in self._asdict().items())

    @property
    def by_tag(self) -> dict[str, float]:
        return {f"Performance/{name.capitalize()} Share": share for name, share in self._asdict().items()}


def shares_between(earlier: Mapping[str, float], later: Mapping[str, float]) -> Shares | None:
    """Compares two readings of the timers. On the device one program does all three, so there are no shares."""
    seconds = [sum(later.get(part, 0) - earlier.get(part, 0) for part in parts) for parts in _PARTS]
    return Shares(*(each / sum(seconds) for each in seconds)) if sum(seconds) > 0 else None


def advice(shares: Shares, *, could_thread: bool, editor: bool, in_process: bool, on_cpu: bool) -> str:
    hidden = min(shares.learning, 1 - shares.learning)
    if could_thread and hidden >= _WORTH_HIDING:
        return f"'threaded: true' could be up to {1 / (1 - hidden):.1f} times as fast, given a spare core."
    if shares.learning == max(shares):
        network = "A GPU, a smaller network" if on_cpu else "A smaller network"
        return f"{network} or a larger batch_size would help most."
    if shares.acting == max(shares):
        more = "copies of the environment" if in_process else "areas in the scene"
        return f"More {more} would help most, since one call acts for all of their agents."
    if in_process:
        return "Only a faster environment would help much."
    how = "a build, and a larger --num-envs" if editor else "a larger --num-envs"
    return f"More players would help most ({how}), or more areas in the scene."
