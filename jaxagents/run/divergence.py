"""Telling a bad batch from weights that have blown up."""

import jax
import numpy as np

from jaxagents.algos.learning import LearnerState
from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger, worth_repeating

_MOST_UPDATES, _MOST_STEPS = 5, 100  # In a row. Both must be reached, since SAC's updates can be single steps.
_ADVICE = "Look for huge rewards or observations, or lower learning_rate."


class DivergenceWatch:
    """Keeps the last state from which an update took a step: one step later, weights may be finite but useless."""

    def __init__(self, name: str, state: LearnerState) -> None:
        self._name, self._proven = name, state
        self._warnings = self._total = self._updates = self._steps = 0

    def see(self, before: LearnerState, gradient_steps: int, skipped: int) -> None:
        """Raises once nothing but skipped steps has come for long."""
        if skipped < gradient_steps:
            self._proven, self._updates, self._steps = before, 0, 0
        elif skipped:
            self._updates, self._steps = self._updates + 1, self._steps + skipped
        if not skipped:
            return
        self._warnings, self._total = self._warnings + 1, self._total + skipped
        if worth_repeating(self._warnings):
            logger.warning(f"{self._name}: skipped {self._total} gradient steps so far, not being finite. {_ADVICE}")
        if self._updates >= _MOST_UPDATES and self._steps >= _MOST_STEPS:
            raise JaxAgentsError(
                f"The last {self._steps} gradient steps of {self._name} were not finite, so the run stops with its "
                f"last good weights. {_ADVICE}"
            )

    @property
    def failing(self) -> bool:
        """Whether the latest update took no step at all."""
        return self._steps > 0

    def trusted(self, state: LearnerState) -> LearnerState:
        """The state to save."""
        finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
        return state if finite and not self.failing else self._proven
