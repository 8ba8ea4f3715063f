"""The part of a rollout that the findings may look at. It stays on the device unless they do."""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxagents.algos.batch import Batch
from jaxagents.findings.transitions import Transitions, digest
from jaxagents.findings.watch import FIRST_STRETCH
from jaxagents.specs import ActionTuple, Array


class Glimpse(NamedTuple):
    """The steps [T, B, ...] of the first few agents."""

    obs: tuple[Array, ...]
    next_obs: tuple[Array, ...]
    env_action: ActionTuple
    entropy: Array
    reward: Array
    terminated: Array
    valid: Array
    age: Array  # The steps of the episode so far, with this one.

    @classmethod
    def of(cls, batch: Batch, env_action: ActionTuple, entropy: Array, age: Array) -> Self:
        outcomes = batch.outcomes
        reward = outcomes.reward + outcomes.group_reward
        whole = cls(batch.obs, outcomes.next_obs, env_action, entropy, reward, outcomes.terminated, batch.valid, age)
        agents = -(-FIRST_STRETCH // len(batch.valid))
        return jax.tree.map(lambda steps: steps[:, :agents], whole)

    def transitions(self) -> Transitions:
        fetched = jax.device_get(self)
        valid = fetched.valid.T
        rows = jax.tree.map(lambda steps: steps.swapaxes(0, 1)[valid], fetched)
        _, times = np.nonzero(valid)
        return Transitions(
            obs=tuple(map(digest, rows.obs)),
            next_obs=tuple(map(digest, rows.next_obs)),
            action=rows.env_action,
            entropy=rows.entropy,
            reward=rows.reward,
            terminated=rows.terminated,
            follows=(times > 0) & (rows.age > 1),
        )
