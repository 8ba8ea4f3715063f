"""One compiled policy call for all the waiting agents of a behavior."""

import functools
import timeit
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Decision
from jaxagents.env.base_env import DecisionSteps
from jaxagents.log import logger
from jaxagents.nets.actor import Policy
from jaxagents.run.compiled import jit, pad, power_of_two
from jaxagents.run.devices import describe
from jaxagents.specs import ActionSpec, ActionTuple

_FEWEST_ROWS, _TRIALS, _MOST_COPIES = 16, 20, 8


@functools.partial(jit, static_argnums=0)
def _act(
    algorithm: Algorithm, policy: Policy, key: jax.Array, obs: list[jax.Array], action_mask: jax.Array, memory: Any
) -> tuple[jax.Array, jax.Array]:
    """The decision comes as one float32 matrix, since fetching an array costs about as much as a small network."""
    key, act_key = jax.random.split(key)
    leaves = jax.tree.leaves(algorithm.act(policy, obs, action_mask, act_key, memory))
    return key, jnp.column_stack([leaf.astype(jnp.float32) for leaf in leaves])


def _unpacked(actions: ActionSpec, columns: np.ndarray) -> Decision:
    continuous, size = actions.continuous_size, actions.continuous_size + actions.discrete_size
    raw, sent = (
        ActionTuple(columns[:, at : at + continuous], columns[:, at + continuous : at + size]) for at in (0, size)
    )
    return Decision(raw, sent, columns[:, 2 * size : 3 * size], columns[:, 3 * size], columns[:, 3 * size + 1 :])


class HostActor:
    """Acts on whichever of the `devices` is quickest at its first call. On a CPU there are none, and no copies."""

    def __init__(self, algorithm: Algorithm, key: jax.Array, devices: Sequence[Any], behavior: str) -> None:
        self._algorithm, self._key, self._spec, self._behavior = algorithm, key, algorithm.actor.spec, behavior
        self._usual_rows = 0  # Of the first call. In most scenes every call has as many, and so needs no padding.
        self._devices = list(devices)
        self._copies: dict[int, tuple[Policy, Policy]] = {}  # By id. Holding the original keeps that from being reused.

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
        if len(self._devices) > 1:
            self._choose_device(policy, obs, action_mask, memory)
        if self._devices:
            policy = self._copy(policy)
        self._key, columns = self._call(policy, self._key, obs, action_mask, memory)
        return [(action_mask[rows], _unpacked(self._spec.action_spec, columns[rows])) for rows in places]

    def _call(self, *inputs: Any) -> tuple[jax.Array, np.ndarray]:
        key, columns = _act(self._algorithm, *inputs)
        return key, np.asarray(columns)

    def _choose_device(self, policy: Policy, *inputs: Any) -> None:
        seconds = {}
        for device in self._devices:
            trial = functools.partial(self._call, *jax.device_put((policy, self._key), device), *inputs)
            seconds[device] = np.median(timeit.repeat(trial, number=1, repeat=_TRIALS))  # The first one compiles.
        self._devices = [min(seconds, key=seconds.__getitem__)]
        times = ", ".join(f"{1000 * each:.2f} ms on {describe(device)}" for device, each in seconds.items())
        logger.info(f"{self._behavior} acts on {describe(self._devices[0])}. A step takes {times}.")

    def _copy(self, policy: Policy) -> Policy:
        if id(policy) not in self._copies:
            if len(self._copies) == _MOST_COPIES:
                self._copies.clear()
            copy, self._key = jax.device_put((policy, self._key), self._devices[0])
            self._copies[id(policy)] = policy, copy
        return self._copies[id(policy)][1]
