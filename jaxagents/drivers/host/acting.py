"""One compiled policy call for all the waiting agents of a behavior."""

import functools
import itertools
import timeit
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Decision
from jaxagents.algos.overrides import call_act
from jaxagents.env.base_env import DecisionSteps
from jaxagents.log import logger
from jaxagents.nets.actor import Policy
from jaxagents.runtime.compiled import jit, power_of_two
from jaxagents.runtime.devices import describe
from jaxagents.specs import ActionSpec, ActionTuple

_FEWEST_ROWS = 16
_TRIALS = 20  # So many calls are timed on each device.
_MOST_PREPARED = 8  # So many policies are kept ready on the acting device.


@functools.lru_cache(maxsize=64)
def _compiled_act(algorithm: Algorithm, structure: Any) -> Callable[..., tuple[jax.Array, jax.Array]]:
    """It takes the leaves of a policy of that `structure`, so that a call hashes and flattens nothing in Python."""

    def act(
        leaves: list[jax.Array],
        key: jax.Array,
        obs: list[jax.Array],
        action_mask: jax.Array,
        memory: Any,
        progress: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the next key, and the decision as one matrix: each array costs as much to fetch as to compute."""
        key, act_key = jax.random.split(key)
        policy = jax.tree.unflatten(structure, leaves)
        decision = call_act(algorithm.act, policy, obs, action_mask, act_key, memory, progress=progress)
        return key, jnp.column_stack([leaf.astype(jnp.float32) for leaf in jax.tree.leaves(decision)])

    return jit(act)


def _unpack(actions: ActionSpec, columns: np.ndarray) -> Decision:
    """Undoes the stacking in `_compiled_act`."""
    continuous = actions.continuous_size
    size = continuous + actions.discrete_size

    def action(start: int) -> ActionTuple:
        choices = columns[:, start + continuous : start + size].astype(np.int32)
        return ActionTuple.tree_unflatten(None, (columns[:, start : start + continuous], choices))  # It checks nothing.

    return Decision(
        action=action(0),
        env_action=action(size),
        log_prob=columns[:, 2 * size : 3 * size],
        entropy=columns[:, 3 * size],
        memory=columns[:, 3 * size + 1 :],
    )


def _joined(parts: Sequence[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    """Returns them end to end, padded to so many rows. One that fits already is not copied."""
    if len(parts[0]) == rows:
        return np.asarray(parts[0], dtype)
    joined: np.ndarray = np.zeros((rows, *parts[0].shape[1:]), dtype)
    np.concatenate(parts, out=joined[: sum(map(len, parts))], casting="unsafe")
    return joined


class _Prepared(NamedTuple):
    """A policy, ready to be called."""

    original: Policy  # Holding it keeps its id from being reused.
    act: Callable[..., tuple[jax.Array, jax.Array]]
    leaves: list[jax.Array]  # On the acting device.


class HostActor:
    """Acts on whichever of the `devices` is quickest at its first call. On a CPU there are none, and no copies."""

    def __init__(self, algorithm: Algorithm, key: jax.Array, devices: Sequence[Any], behavior: str) -> None:
        self._algorithm = algorithm
        self._spec = algorithm.actor.spec
        self._key = key
        self._behavior = behavior
        self._usual_rows = 0  # Of the first call. In most scenes every call has as many, and so needs no padding.
        self._devices = list(devices)
        self._choices = sum(self._spec.action_spec.discrete_branches)
        self._prepared: dict[int, _Prepared] = {}  # By the id of the policy.

    @property
    def device(self) -> Any:
        """The device of its latest call."""
        return self._key.devices().pop()

    def act(
        self, policy: Policy, groups: Sequence[DecisionSteps], memories: Sequence[np.ndarray], progress: float
    ) -> list[tuple[np.ndarray, Decision]]:
        """Returns each group's joined action mask and its decision, in NumPy. Without memory, `memories` is empty."""
        bounds = list(itertools.accumulate(map(len, groups), initial=0))
        places = list(map(slice, bounds, bounds[1:]))
        size = self._padded_size(bounds[-1])
        obs = [
            _joined([group.obs[index] for group in groups], size, sensor.stored_dtype)
            for index, sensor in enumerate(self._spec.observation_specs)
        ]
        action_mask = np.zeros((size, self._choices), bool)
        for group, rows in zip(groups, places, strict=True):
            if group.action_mask:
                np.concatenate(group.action_mask, axis=1, out=action_mask[rows])
        memory = _joined(memories, size, np.float32) if memories else None
        inputs = obs, action_mask, memory, np.float32(progress)
        if len(self._devices) > 1:
            self._choose_device(policy, *inputs)
        prepared = self._prepared.get(id(policy)) or self._prepare(policy)
        self._key, columns = self._call(prepared.act, prepared.leaves, self._key, *inputs)
        return [(action_mask[rows], _unpack(self._spec.action_spec, columns[rows])) for rows in places]

    def _padded_size(self, agents: int) -> int:
        self._usual_rows = self._usual_rows or agents
        rounded = power_of_two(max(agents, _FEWEST_ROWS))
        return self._usual_rows if agents <= self._usual_rows <= rounded else rounded

    def _call(self, act: Callable[..., Any], *inputs: Any) -> tuple[jax.Array, np.ndarray]:
        key, columns = act(*inputs)
        return key, np.asarray(columns)

    def _choose_device(self, policy: Policy, *inputs: Any) -> None:
        leaves, structure = jax.tree.flatten(policy)
        act = _compiled_act(self._algorithm, structure)
        seconds = {}
        for device in self._devices:
            trial = functools.partial(self._call, act, *jax.device_put((leaves, self._key), device), *inputs)
            seconds[device] = np.median(timeit.repeat(trial, number=1, repeat=_TRIALS))  # The first one compiles.
        self._devices = [min(seconds, key=seconds.__getitem__)]
        times = ", ".join(f"{1000 * each:.2f} ms on {describe(device)}" for device, each in seconds.items())
        logger.info(f"{self._behavior} acts on {describe(self._devices[0])}. A step takes {times}.")

    def _prepare(self, policy: Policy) -> _Prepared:
        if len(self._prepared) == _MOST_PREPARED:
            self._prepared.clear()
        leaves, structure = jax.tree.flatten(policy)
        if self._devices:
            leaves, self._key = jax.device_put((leaves, self._key), self._devices[0])
        self._prepared[id(policy)] = _Prepared(policy, _compiled_act(self._algorithm, structure), leaves)
        return self._prepared[id(policy)]
