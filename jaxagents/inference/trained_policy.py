"""What every loaded policy can do, whether JAX or onnxruntime computes it."""

import abc
import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxagents.env.base_env import DecisionSteps
from jaxagents.errors import JaxAgentsError
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec


class TrainedPolicy(abc.ABC):
    """Chooses actions, and keeps each agent's memory under a key of the caller's choice."""

    def __init__(
        self, label: str, sensors: list[tuple[int, ...]], actions: ActionSpec, memory_size: int, deterministic: bool
    ) -> None:
        """Messages call it by its `label`."""
        self.deterministic = deterministic
        self._label = label
        self._sensors = sensors
        self._actions = actions
        self._memory_size = memory_size
        self._memories: dict[Hashable, np.ndarray] = {}

    @property
    @abc.abstractmethod
    def fingerprint(self) -> int:
        """A checksum of its weights, by which two copies are known to be the same."""

    @abc.abstractmethod
    def restarted(self, *, deterministic: bool, seed: int) -> Self:
        """Returns the same policy with no memories, and with new random numbers."""

    @abc.abstractmethod
    def _decide(
        self, obs: Sequence[np.ndarray], action_mask: np.ndarray, memory: np.ndarray
    ) -> tuple[ActionTuple, np.ndarray]:
        """Returns the actions and the next memories [B, M] of at least one agent. In `action_mask`, True forbids."""

    def misfit(self, name: str, spec: BehaviorSpec) -> str | None:
        """Returns sentences on all the ways in which the policy differs from a behavior, or None if it fits."""
        sensors = spec.observation_specs
        pairs = {
            "sensors": (self._sensors, [sensor.shape for sensor in sensors]),
            "continuous actions": (self._actions.continuous_size, spec.action_spec.continuous_size),
            "discrete branches": (self._actions.discrete_branches, spec.action_spec.discrete_branches),
        }
        differences = [
            f"Its {what}: {its}. The behavior's: {needed}." for what, (its, needed) in pairs.items() if its != needed
        ]
        if not differences:
            return None
        if len(sensors) == len(self._sensors):
            changed = [each.name for each, shape in zip(sensors, self._sensors, strict=True) if each.shape != shape]
            differences += [f"Sensor {sensor!r} has another size." for sensor in changed if sensor]
        return (
            f"{self._label} does not fit behavior {name!r}. {' '.join(differences)} "
            "Use a policy that was trained on this scene."
        )

    def require_fit(self, name: str, spec: BehaviorSpec) -> None:
        if misfit := self.misfit(name, spec):
            raise JaxAgentsError(misfit)

    def act(self, agents: DecisionSteps, keys: Sequence[Hashable] | None = None) -> ActionTuple:
        """Returns actions for `BaseEnv.set_actions`. By default, the `keys` are the agents' ids."""
        if not isinstance(agents, DecisionSteps):
            raise JaxAgentsError("act takes a BaseEnv's DecisionSteps. To play Gymnasium, use jaxagents.evaluate.")
        keys = list(agents) if keys is None else keys
        if (shapes := [obs.shape[1:] for obs in agents.obs]) != self._sensors:
            raise JaxAgentsError(f"{self._label} takes observations of shapes {self._sensors}, but got {shapes}.")
        if not keys:  # Some models fail on an empty batch.
            return self._actions.empty_action(0)
        action, memories = self._decide(agents.obs, self._action_mask_of(agents), self._memories_of(keys))
        if self._memory_size:
            self._memories.update(zip(keys, memories, strict=True))
        return action

    def forget(self, keys: Iterable[Hashable]) -> None:
        """Clears the memories of agents whose episodes have ended."""
        for key in keys:
            self._memories.pop(key, None)

    def distribution(self, obs: Any, action_mask: Any = None, *, first: Any = None) -> Any:
        """Returns the `ActionDistribution`. Like the next three methods, it needs a policy from a checkpoint."""
        raise self._lacks("a distribution")

    def values(self, obs: Any, action_mask: Any = None, *, first: Any = None) -> dict[str, Any]:
        raise self._lacks("values")

    def save(self, path: str | os.PathLike[str]) -> Path:
        raise self._lacks("a checkpoint")

    def export(self, path: str | os.PathLike[str], *, unity_package: str | None = None) -> Path:
        raise self._lacks("a new model")

    def _lacks(self, what: str) -> JaxAgentsError:
        return JaxAgentsError(
            f"{self._label} gives only actions. For {what}, load a checkpoint, with any plugin that it needs."
        )

    def _action_mask_of(self, agents: DecisionSteps) -> np.ndarray:
        if agents.action_mask:
            return np.hstack(agents.action_mask).astype(bool)
        return np.zeros((len(agents), sum(self._actions.discrete_branches)), bool)

    def _memories_of(self, keys: Sequence[Hashable]) -> np.ndarray:
        blank = np.zeros(self._memory_size, np.float32)
        return np.array([self._memories.get(key, blank) for key in keys]).reshape(len(keys), self._memory_size)
