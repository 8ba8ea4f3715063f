"""The collector against plain Python lists, on random traffic."""

import itertools
import math

import jax
import numpy as np
import pytest

from jaxagents import ActionTuple
from jaxagents.algos.batch import Decision
from jaxagents.data.collector import Collector, TeamReport
from jaxagents.data.store import Store
from tests.support import deciding, ending, vector_spec


class Ledger:
    """The same books, kept one agent at a time. Each observation is a serial number."""

    def __init__(self, horizon):
        self.horizon, self.agents, self.closed, self.episodes = horizon, {}, [], []

    def arrive(self, key, obs, reward, ended=False, interrupted=False):
        agent = self.agents.get(key)
        if agent:
            cut = interrupted if ended else len(agent["open"]) + 1 == self.horizon
            agent["open"].append((agent["obs"], -agent["obs"], obs, reward, 2 * reward, ended and not interrupted, cut))
            agent["rewards"].append(reward)
            agent["obs"] = obs
            if ended or cut:
                self.closed.append(agent["open"])
                agent["open"] = []
            if ended:
                self.episodes.append((sum(agent["rewards"]), 2 * sum(agent["rewards"]), len(agent["rewards"])))
                del self.agents[key]
        elif not ended:
            self.agents[key] = {"obs": obs, "open": [], "rewards": []}


def stored_trajectories(collector):
    sequences = collector.take_closed()
    batch = collector.store.gather(sequences, np.arange(len(sequences.rows)), outcomes=True)
    assert batch.valid[0].all()
    batch = jax.tree.map(lambda x: x.swapaxes(0, 1)[sequences.valid], batch)
    after = batch.outcomes
    columns = batch.obs[0][:, 0], batch.action.continuous[:, 0], after.next_obs[0][:, 0], after.reward
    columns += after.group_reward, after.terminated, after.truncated
    transitions = list(zip(*(column.tolist() for column in columns), strict=True))
    ends = np.flatnonzero(after.terminated | after.truncated) + 1
    return [transitions[start:end] for start, end in itertools.pairwise([0, *ends])]


@pytest.mark.parametrize("steady", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_any_rhythm_of_agents_gives_the_right_trajectories(seed, steady):
    """In a `steady` scene, most reports hold a decision of every agent and no ending."""
    rng, horizon = np.random.default_rng(seed), [1, 2, 5, 1000][seed % 4]
    length = 1 + 2 * (seed % 3 == 0)
    collector, ledger = Collector(Store(vector_spec([1], 1)), horizon, length), Ledger(horizon)
    episodes, serial, checks = [], 1, 0
    for _ in range(800):
        player, team = int(rng.integers(2)), int(rng.integers(2))  # The same ids occur under each.
        usual = steady and rng.random() < 0.8
        for ended, share in ((True, 0.15), (False, 0.6)):
            ids = np.arange(0 if ended else 6) if usual else rng.permutation(np.flatnonzero(rng.random(6) < share))
            obs = np.arange(serial, serial := serial + len(ids))[:, None]
            reward, interrupted = rng.integers(-3, 4, len(ids)), rng.random(len(ids)) < 0.5
            for row, agent in enumerate(ids):
                ledger.arrive((player, team, agent), obs[row, 0], reward[row], ended, interrupted[row])
            if ended:
                terminals = ending(ids, obs, reward, 2 * reward, interrupted)
        report = TeamReport(player, team, deciding(ids, obs, reward, 2 * reward), terminals)
        report.decisions.reward = report.decisions.reward.copy()
        if endings := collector.record(report, (np.zeros((len(ids), 0)), Decision(ActionTuple(-obs), None, obs, None))):
            episodes += zip(*endings.totals, strict=True)
        report.decisions.reward[:] = report.decisions.obs[0][:] = 99  # An environment may reuse its arrays.
        if rng.random() < 0.02:
            collector.drop(player)
            ledger.agents = {key: agent for key, agent in ledger.agents.items() if key[0] != player}
        assert collector.closed_rows == sum(length * math.ceil(len(rows) / length) for rows in ledger.closed)
        if collector.closed_rows > 60:
            assert sorted(stored_trajectories(collector)) == sorted(ledger.closed)
            collector.sweep()
            ledger.closed, checks = [], checks + 1
            assert len(collector.store.rows) == sum(len(agent["open"]) + 1 for agent in ledger.agents.values())
    assert episodes == ledger.episodes and checks > 10
    assert collector.store.rows.capacity < (1200 if steady else 600)
