"""One compiled policy call for all the waiting agents of a behavior."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Decision
from jaxagents.env.base_env import DecisionSteps
from jaxagents.nets.actor import Policy
from jaxagents.run.compiled import pad, power_of_two

_FEWEST_ROWS = 16


@functools.partial(jax.jit, static_argnums=0)
def _act(
    algorithm: Algorithm, policy: Policy, key: jax.Array, obs: list[jax.Array], action_mask: jax.Array, memory: Any
) -> tuple[jax.Array, Decision]:
    key, act_key = jax.random.split(key)
    return key, algorithm.act(policy, obs, action_mask, act_key, memory)


class HostActor:
    def __init__(self, algorithm: Algorithm, key: jax.Array) -> None:
        self._algorithm, self._key, self._spec = algorithm, key, algorithm.actor.spec
        self._usual_rows = 0  # Of the first call. In most scenes every call has as many, and so needs no padding.

    def act(
        self, policy: Policy, groups: Sequence[DecisionSteps], memories: Sequence[np.ndarray]
    ) -> list[tuple[np.ndarray, Decision]]:
        """Each group's joined action mask and its decision, in NumPy. Without memory, `memories` is empty."""
        count = sum(map(len, groups))
        self._usual_rows = self._usual_rows or count
        size = min(size for size in (self._usual_rows, power_of_two(max(count, _FEWEST_ROWS))) if size >= count)
        obs = [np.zeros((size, *sensor.shape), sensor.stored_dtype) for sensor in self._spec.observation_specs]
        action_mask = np.zeros((size, sum(self._spec.action_spec.discrete_branches)), bool)
        places, end = [], 0
        for group in groups:
            places.append(rows := slice(end, end := end + len(group)))
            for padded, values in zip(obs, group.obs, strict=True):
                padded[rows] = values
            if group.action_mask:
                np.concatenate(group.action_mask, axis=1, out=action_mask[rows])
        memory = pad(np.concatenate(memories), size) if memories else None
        self._key, decision = _act(self._algorithm, policy, self._key, obs, action_mask, memory)
        leaves, structure = jax.tree.flatten(decision)
        leaves = [np.asarray(leaf) for leaf in leaves]
        return [(action_mask[rows], jax.tree.unflatten(structure, [leaf[rows] for leaf in leaves])) for rows in places]
