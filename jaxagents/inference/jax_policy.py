"""Acting by a checkpoint in JAX, and asking it for its distribution and its values."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.learning import LearnerState
from jaxagents.algos.overrides import call_act
from jaxagents.env.base_env import DecisionSteps
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.plain_arrays import Rows, values_of
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.nets.actions import ActionDistribution
from jaxagents.nets.actor import Actor, Policy
from jaxagents.results.checkpoint import Checkpoint, checksum, to_arrays
from jaxagents.results.folder import CHECKPOINT_SUFFIX
from jaxagents.results.notes import UNEXPORTABLE
from jaxagents.results.saving import export
from jaxagents.runtime import compiled
from jaxagents.runtime.atomic import write_atomically
from jaxagents.specs import ActionTuple
from jaxagents.training.stored_algorithm import has_own_act, stored_algorithm, stored_networks


class JaxPolicy(TrainedPolicy):
    """`act` plays as the exported model would. Without an `algorithm`, the checkpoint's is made when it is needed.

    Attributes:
        actor: The Flax module.
        weights: Its `Policy`, which is the parameters and the normaliser.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        label: str,
        algorithm: Algorithm | None = None,
        *,
        deterministic: bool = False,
        seed: int = 0,
    ) -> None:
        spec = checkpoint.actor.spec
        sensors = [sensor.shape for sensor in spec.observation_specs]
        super().__init__(label, sensors, spec.action_spec, checkpoint.actor.architecture.memory_size, deterministic)
        self.actor = checkpoint.actor
        self.weights: Policy = jax.device_put(checkpoint.policy())
        self._checkpoint = checkpoint
        self._given_algorithm = algorithm
        self._key = jax.random.key(seed)
        # Only a run without a model can have had an `act` of its own.
        needs_algorithm = UNEXPORTABLE in checkpoint.notes and has_own_act(self._algorithm)
        self._own_actor = self._algorithm if needs_algorithm else None

    @property
    def fingerprint(self) -> int:
        return checksum(to_arrays(self.weights))

    def restarted(self, *, deterministic: bool, seed: int) -> Self:
        return type(self)(self._checkpoint, self._label, self._given_algorithm, deterministic=deterministic, seed=seed)

    def distribution(self, obs: Any, action_mask: Any = None, *, first: Any = None) -> ActionDistribution:
        """Returns the distribution of raw actions. It is pure, so it works under `jit`, `vmap` and `grad`.

        Args:
            obs: `DecisionSteps`, or an array [..., *shape] for each sensor. A single sensor needs no list.
            action_mask: [..., all choices], where True forbids. By default that of the steps, or none.
            first: For a policy with memory, [T, B] booleans that mark where the episodes in `obs` [T, B, ...] begin.
                `DecisionSteps` need none, since they go on from the memories that `act` has left.
        """
        if isinstance(obs, DecisionSteps) and self._memory_size:
            rows = self._rows(obs, action_mask, None, needs_first=False)
            return self.actor.run(self.weights, rows.obs, rows.action_mask, self._memories_of(list(obs))).distribution
        rows = self._rows(obs, action_mask, first, needs_first=bool(self._memory_size))
        memory = jnp.zeros((rows.shape[1], self._memory_size)) if self._memory_size else None
        return self.actor.run(self.weights, rows.obs, rows.action_mask, memory, rows.first).distribution

    def values(self, obs: Any, action_mask: Any = None, *, first: Any = None) -> dict[str, jax.Array]:
        """Returns the critic's estimate [...] of each reward stream's return. It takes what `distribution` does."""
        algorithm = self._algorithm
        if not hasattr(algorithm, "score"):
            raise JaxAgentsError(f"{type(algorithm).__name__} has no method score, from which values would come.")
        rows = self._rows(obs, action_mask, first, needs_first=bool(self._memory_size))
        values = values_of(algorithm, self._networks, rows)
        return {stream: values[..., index] for index, stream in enumerate(algorithm.streams)}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a checkpoint, which `load_policy`, `evaluate`, `export` and `init_path` take."""
        if Path(path).suffix != CHECKPOINT_SUFFIX:
            raise JaxAgentsError(f"A checkpoint's name must end in {CHECKPOINT_SUFFIX}, unlike {path}.")
        write_atomically(Path(path), self._checkpoint.to_bytes())
        return Path(path)

    def export(self, path: str | os.PathLike[str], *, unity_package: str | None = None) -> Path:
        """Writes a model for Unity."""
        export(self._checkpoint, Path(path), None if unity_package is None else str(unity_package))
        return Path(path)

    @functools.cached_property
    def _algorithm(self) -> Algorithm:
        return self._given_algorithm or stored_algorithm(self._checkpoint)

    @functools.cached_property
    def _networks(self) -> LearnerState:
        """It holds NumPy arrays, so that first being asked for under `jit` leaves no tracer in it."""
        if not self._given_algorithm:
            return stored_networks(self._checkpoint, self._algorithm)
        return self._checkpoint.restore_whole(jax.eval_shape(self._algorithm.init, jax.random.PRNGKey(0)))

    def _rows(self, obs: Any, action_mask: Any, first: Any, *, needs_first: bool) -> Rows:
        if needs_first and first is None:
            raise JaxAgentsError(
                f"{self._label} has memory, so it needs whole episodes: observations [T, B, ...], and first=[T, B] to "
                "mark where each begins."
            )
        if isinstance(obs, DecisionSteps):
            action_mask = self._action_mask_of(obs) if action_mask is None else action_mask
            obs = obs.obs
        return Rows.of(self.actor.spec, obs, action_mask, first if self._memory_size else None)

    def _decide(
        self, obs: Sequence[np.ndarray], action_mask: np.ndarray, memory: np.ndarray
    ) -> tuple[ActionTuple, np.ndarray]:
        """It pads the agents to a power of two, since each new number of them costs a compilation."""
        agents = len(memory)
        spare = compiled.power_of_two(agents) - agents
        inputs = tuple(obs), action_mask, memory if self._memory_size else None
        padded = jax.tree.map(lambda x: np.concatenate([x, x[:1].repeat(spare, axis=0)]), inputs)
        self._key, *results = _act(self.actor, self._own_actor, self.deterministic, self.weights, self._key, *padded)
        action, memories = jax.tree.map(lambda x: np.array(x)[:agents], results)
        return action, memory if memories is None else memories


@functools.partial(compiled.jit, static_argnums=(0, 1, 2))
def _act(
    actor: Actor,
    algorithm: Algorithm | None,
    deterministic: bool,
    weights: Policy,
    key: jax.Array,
    obs: Any,
    action_mask: Any,
    memory: Any,
) -> tuple[jax.Array, ActionTuple, Any]:
    key, act_key = jax.random.split(key)
    if algorithm:
        algorithm = dataclasses.replace(algorithm, deterministic=deterministic)
        decision = call_act(algorithm.act, weights, obs, action_mask, act_key, memory, progress=1.0)
        return key, decision.env_action, decision.memory
    distribution, _, memory = actor.run(weights, obs, action_mask, memory)
    action = distribution.mode() if deterministic or actor.greedy else distribution.sample(act_key)
    return key, actor.to_environment(ActionTuple(jnp.nan_to_num(action.continuous), action.discrete)), memory
