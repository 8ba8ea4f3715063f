"""The owner of one behavior's weights."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.learning import SKIPPED, LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.results.notes import EPISODE_LENGTH
from jaxagents.results.start import Start
from jaxagents.training.assemble import Recipe, actor_share, coefficients_at
from jaxagents.training.divergence import DivergenceWatch
from jaxagents.training.episode_length import EpisodeLength


class Learner:
    """Holds the algorithm and its state. Only `accept` replaces the state."""

    def __init__(
        self, name: str, recipe: Recipe, settings: BehaviorSettings, start: Start, demonstrations: Demonstrations
    ) -> None:
        self.algorithm, self._coefficient_schedule, self.update_schedule = recipe
        self.demonstrations = demonstrations
        self.imported = start.imported
        self._settings = settings
        self._state: LearnerState = jax.device_put(start.state)
        self._gradient_steps = start.resumed.gradient_steps if start.resumed else 0
        self.episode_length = EpisodeLength(*(start.resumed.notes.get(EPISODE_LENGTH, ()) if start.resumed else ()))
        self._divergence = DivergenceWatch(name, self._state)

    @property
    def state(self) -> LearnerState:
        return self._state

    @property
    def gradient_steps(self) -> int:
        return self._gradient_steps

    @property
    def diverging(self) -> bool:
        """Whether the latest update took no step at all, because no gradient was finite."""
        return self._divergence.failing

    def trusted_state(self) -> LearnerState:
        """Returns the state to save: the present one, unless its weights have blown up."""
        return self._divergence.trusted(self._state)

    def coefficients(self, step: int) -> Any:
        """Returns the algorithm's coefficients for an update at this step."""
        coefficients = coefficients_at(self._coefficient_schedule, self._settings, step, self.episode_length)
        if not self.imported:
            return coefficients
        share = actor_share(self.algorithm, self.update_schedule, self._gradient_steps)
        cloning_rate = None if coefficients.cloning_rate is None else coefficients.cloning_rate * share
        return coefficients._replace(actor_share=share, cloning_rate=cloning_rate)

    def accept(self, state: LearnerState, metrics: Mapping[str, float], gradient_steps: int) -> None:
        """Takes the result of a round of learning. Raises once nothing but skipped steps has come for long."""
        before = self._state
        self._state = state
        self._gradient_steps += gradient_steps
        self.episode_length = self.episode_length.faded()
        self._divergence.record(before, gradient_steps, round(metrics.get(SKIPPED, 0)))
