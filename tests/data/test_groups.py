"""Mates, against plain Python on random traffic, and POCA's values on a probe."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import ActionTuple, ConfigError
from jaxagents.algos.batch import BatchNeeds, Decision
from jaxagents.data.collector import Collector, TeamReport
from jaxagents.data.store import Store
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.source import Report
from jaxagents.env.task import Outcome, Task, View
from tests.driving import TINY, drive
from tests.support import deciding, ending, scalars, vector_spec

GROUPS = np.array([0, 0, 1, 1, 1, 1, 2, 2, 9])


class Ledger:
    """One player's agents. Each observation is a serial number, and each action its negative."""

    def __init__(self):
        self.playing, self.transitions = {}, {}

    def report(self, ends, decisions):
        """Both map an agent to its observation, its reward, and whether it was interrupted."""
        before = dict(self.playing)
        ends = {agent: entry for agent, entry in ends.items() if agent in before}
        arrivals = {agent: entry for agent, entry in (decisions | ends).items() if agent in before}
        survivors = {
            agent: decisions.get(agent, [held["obs"]])[0] for agent, held in before.items() if agent not in ends
        }
        now = survivors | {agent: entry[0] for agent, entry in decisions.items()}
        final = survivors | {agent: entry[0] for agent, entry in ends.items()}

        def mates(agent, others):
            return sorted(x for other, x in others.items() if other != agent and 0 != GROUPS[other] == GROUPS[agent])

        for agent, held in before.items():
            held["owed"] += sum(mates(agent, {other: entry[1] for other, entry in arrivals.items()}))
            if agent in arrivals:
                terminated = agent in ends and not ends[agent][2] and not mates(agent, survivors)
                following = mates(agent, final if agent in ends else now)
                self.transitions[held["obs"]] = held["mates"], following, held["owed"], terminated
                del self.playing[agent]
        self.playing |= {agent: {"obs": now[agent], "mates": mates(agent, now), "owed": 0} for agent in decisions}


@pytest.mark.parametrize("seed", range(6))
def test_mates_are_aligned_by_time_and_outlive_the_update_that_consumed_their_trajectory(seed):
    rng, ledgers, serial, seen, outlived = np.random.default_rng(seed), [Ledger(), Ledger()], 1, set(), 0
    collector = Collector(Store(vector_spec([1], 1), needs=BatchNeeds(mates=True)), [1, 3, 20][seed % 3], 1 + seed % 2)
    for tick in range(400):
        player, entries = int(rng.integers(2)), []
        for share in (rng.choice([0.05, 0.8], p=[0.9, 0.1]), rng.choice([0.3, 1])):
            ids = rng.permutation(np.flatnonzero(rng.random(9) < share * (np.arange(9) < 3 + tick / 10)))
            obs, reward = np.arange(serial, serial := serial + len(ids)), rng.integers(-3, 4, len(ids))
            entries.append((ids, obs, reward, rng.random(len(ids)) < 0.3))
        ledgers[player].report(*(dict(zip(ids, zip(*rest, strict=True), strict=True)) for ids, *rest in entries))
        (ended, last, final_reward, interrupted), (ids, obs, reward, _) = entries
        terminals = ending(ended, last[:, None], final_reward, 0, interrupted, GROUPS[ended])
        report = TeamReport(player, 0, deciding(ids, obs[:, None], reward, group=GROUPS[ids]), terminals)
        collector.record(report, (np.zeros((len(ids), 0)), Decision(ActionTuple(-obs[:, None]), None, 0, None)))
        if rng.random() < 0.02:
            collector.drop(player)
            ledgers[player].playing = {}
        if collector.closed_rows > 50:
            sequences, earlier = collector.take_closed(), set(seen)
            batch = collector.store.gather(sequences, np.arange(len(sequences.rows)), outcomes=True)
            batch = jax.tree.map(lambda x, valid=batch.valid: x[valid], batch)
            assert (batch.mates.action.continuous == -batch.mates.obs[0])[batch.mates.present].all()
            for row, own in enumerate(batch.obs[0][:, 0].tolist()):
                after = batch.outcomes
                mates = [sorted(each.obs[0][row, each.present[row], 0]) for each in (batch.mates, after.next_mates)]
                expected = ledgers[0].transitions.get(own) or ledgers[1].transitions[own]
                assert (*mates, after.mate_reward[row], after.terminated[row]) == expected
                seen.add(own)
                outlived += bool(earlier.intersection(mates[0]))
            collector.sweep()
    assert len(seen) > 1000 and outlived > 10 and collector.store.rows.capacity < 1000


@dataclasses.dataclass(frozen=True)
class Legacy(Task):
    """One member ends at once. The other earns 1 for itself and, a step later, 2 for the group."""

    arenas: ClassVar = 32
    grouped: ClassVar = True
    behaviors: ClassVar = {"Legacy?team=0": vector_spec([2], 1)}

    def reset(self, key, parameters):
        return jnp.int32(0)

    def observe(self, clock):
        return {"Legacy?team=0": View((jnp.array([[0, clock], [1, clock]], jnp.float32),), jnp.zeros((2, 0), bool))}

    def step(self, clock, actions):
        reward, ended = jnp.array([0.0, 1.0]) * (clock == 0), jnp.array([True, clock == 1])
        return clock + 1, {"Legacy?team=0": Outcome(reward, ended, jnp.zeros(2, bool), jnp.full(2, 2.0 * (clock == 1)))}


@pytest.mark.slow
def test_poca_counts_mates_rewards_and_credits_a_member_with_what_its_group_earns_later(capsys):
    entry = {
        "trainer_type": "poca",
        "hyperparameters": {"batch_size": 96, "buffer_size": 191, "learning_rate": 0.02},
        "network_settings": {"hidden_units": 16, "num_layers": 1},
        "reward_signals": {"extrinsic": {"gamma": 0.5}},
        "max_steps": 12_000,
        "summary_freq": 960,
    }
    run = jaxagents.learn({"default_settings": entry}, BuiltinEnvironment(Legacy()), seed=0)

    def last(tag):
        return list(scalars(run.folder / "Legacy", tag).values())[-1]

    assert (last("Environment/Cumulative Reward"), last("Environment/Group Cumulative Reward")) == (0.5, 2)
    assert last("Policy/Extrinsic Reward") == (1 + 3) / 2
    # Every row is worth 2. Without that credit, the first member's would be worth 1, and the mean 5/3.
    assert last("Policy/Extrinsic Value Estimate") == pytest.approx(2, abs=0.1)
    assert last("Policy/Extrinsic Baseline Estimate") == pytest.approx(2, abs=0.1)
    assert "Mean Reward: 0.500. Mean Group Reward: 2.000. Training. Time: " in capsys.readouterr().out


@pytest.mark.slow
def test_poca_with_memory_trains_as_groups_grow_and_resumes_only_as_poca():
    def polls(sizes):
        for size in np.repeat(sizes, 30):
            ids = list(range(size))
            yield [
                Report(0, {"A?team=0": (deciding(ids, np.ones((size, 1)), 1, group=1), ending([], np.ones((0, 1))))})
            ]

    network = {"hidden_units": 4, "num_layers": 1, "memory": {"sequence_length": 2, "memory_size": 2}}
    entry = {**TINY, "network_settings": network, "hyperparameters": {"batch_size": 8, "buffer_size": 16}}
    config = {"default_settings": {**entry, "trainer_type": "poca"}}
    behavior = drive(polls([1, 3]), config=config)[0].behaviors["A"]
    assert (
        behavior.learner.state.largest_group == 3
        and behavior.learner.state.opt_state.count == behavior.learner.gradient_steps > 30
    )
    assert drive([next(polls([1]))], config=config, resume=True)[0].behaviors["A"].learner.state.largest_group == 3
    with pytest.raises(ConfigError, match="trainer_type was poca and is ppo"):
        drive(polls([1]), config={"default_settings": entry}, resume=True)
