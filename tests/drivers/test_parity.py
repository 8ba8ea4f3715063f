"""Both drivers must give an algorithm the same steps, and these must be what the episodes' script says."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents.algos import POCA, PPO, SAC, BatchNeeds
from jaxagents.env import BuiltinEnvironment, Outcome, Task, View
from tests.driving import TINY
from tests.spying import register_spy, valid_rows
from tests.support import vector_spec

pytestmark = pytest.mark.usefixtures("forget_registrations")
# One agent for each way to end: its episodes' length, and its two flags at their last step.
SCRIPT = np.array([(3, 1, 0), (3, 0, 1), (3, 1, 1), (4, 1, 0), (4, 0, 1), (6, 1, 1), (1, 1, 0), (8, 0, 1)])
LENGTHS, TERMINATES, TRUNCATES = SCRIPT.T
HORIZON, GAMMA, LAMBD = 4, 0.9, 0.8
STEPS = {(agent, time) for agent, length in enumerate(LENGTHS) for time in range(length)}


@dataclasses.dataclass(frozen=True)
class Scripted(Task):
    """Each agent observes its number and the time, and may not make the choice that is the time modulo 3."""

    arenas = 1
    behaviors = {"A": vector_spec([2], 0, (3,))}  # noqa: RUF012

    def reset(self, key, parameters):
        return jnp.int32(0)

    def observe(self, time):
        obs = jnp.stack([jnp.arange(8.0), jnp.full(8, time, float)], axis=1)
        return {"A": View((obs,), jnp.tile(jnp.arange(3) == time % 3, (8, 1)))}

    def step(self, time, actions):
        last = time + 1 == LENGTHS
        reward, group_reward = jnp.arange(8.0) + time / 8, jnp.full(8, 0.5 - time)
        return time + 1, {"A": Outcome(reward, last & (TERMINATES > 0), last & (TRUNCATES > 0), group_reward)}


def scripted(agent, time):
    """Returns the reward with the group's, `terminated` and `truncated`."""
    last = time + 1 == LENGTHS[agent]
    terminated = last and bool(TERMINATES[agent])
    return agent + time / 8 + 0.5 - time, terminated, not terminated and (last or (time + 1) % HORIZON == 0)


def run_on(driver, hyperparameters, max_steps, task=Scripted()):
    frozen = {"learning_rate": 0, "learning_rate_schedule": "constant"}
    entry = {**TINY, "trainer_type": "spy", "hyperparameters": hyperparameters | frozen, "max_steps": max_steps}
    entry |= {"time_horizon": HORIZON, "reward_signals": {"extrinsic": {"gamma": GAMMA}}}
    env = task if driver == "device" else BuiltinEnvironment(task)
    return jaxagents.learn({"default_settings": entry}, env, run_id=driver, seed=0)


def by_step(batches):
    """Returns a row for each agent and time. The episodes repeat, so all rows of one step must be alike."""
    rows, steps = valid_rows(batches), {}
    rows = rows.replace(action=None, log_prob=None)
    for index, step in enumerate(rows.obs[0].astype(int).tolist()):
        steps.setdefault(tuple(step), []).append(jax.tree.map(lambda x, index=index: x[index], rows))
    batches.clear()
    assert set(steps) == STEPS
    return steps


def assert_as_scripted(row, agent, time):
    reward, terminated, truncated = scripted(agent, time)
    outcomes = row.outcomes
    assert (outcomes.reward + outcomes.group_reward, outcomes.group_reward) == (reward, 0.5 - time)
    assert (outcomes.terminated, outcomes.truncated) == (terminated, truncated), (agent, time)
    assert outcomes.next_obs[0].tolist() == [agent, time + 1]
    forbidden = [] if time + 1 == LENGTHS[agent] else [(time + 1) % 3]
    assert np.flatnonzero(outcomes.next_action_mask).tolist() == forbidden


def test_on_policy_steps_and_their_targets_are_equal_with_every_kind_of_ending(capsys):
    def score(self, state, batch, coefficients):
        """Values of a known form, so that the targets have one too."""
        value, next_value = (jnp.sin(obs[0].sum(-1, keepdims=True)) for obs in (batch.obs, batch.outcomes.next_obs))
        return self.make_scores(state, batch, value, next_value, coefficients), None

    def lambda_return(agent, time):
        reward, terminated, truncated = scripted(agent, time)
        next_value = 0.0 if terminated else np.sin(agent + time + 1)
        onward = next_value if terminated or truncated else lambda_return(agent, time + 1)
        return reward + GAMMA * ((1 - LAMBD) * next_value + LAMBD * onward)

    batches = register_spy(PPO, score=score, reads_outcomes=True, batch_needs=BatchNeeds(next_action_mask=True))
    for driver in ("host", "device"):
        run_on(driver, {"batch_size": 16, "buffer_size": 64, "lambd": LAMBD}, 200)
        for step, rows in by_step(batches).items():
            for row in rows:
                assert_as_scripted(row, *step)
                assert row.targets.returns[0] == pytest.approx(lambda_return(*step), abs=1e-5), (driver, step)
        assert "gets group rewards" in capsys.readouterr().err


@pytest.mark.parametrize("length", [1, 2])
def test_replayed_steps_and_their_successors_are_equal_with_every_kind_of_ending(length):
    batches = register_spy(SAC, batch_needs=BatchNeeds(sequence_length=length, n_step=3, next_action_mask=True))
    for driver in ("host", "device"):
        run_on(driver, {"batch_size": 32, "buffer_size": 128, "steps_per_update": 4}, 300)
        for (agent, time), rows in by_step(batches).items():
            for row in rows:
                assert_as_scripted(row, agent, time)
                now = time
                for successor in row.successors:
                    goes_on = not any(scripted(agent, now)[1:])
                    now += goes_on
                    assert successor.valid == goes_on and successor.obs[0].tolist() == [agent, now], driver
                    assert_as_scripted(successor, agent, now)
                assert len(row.successors) == 2


class Grouped(Scripted):
    grouped = True


def test_mates_and_the_endings_of_a_group_are_equal():
    batches = register_spy(POCA, reads_outcomes=True)
    for driver in ("host", "device"):
        run_on(driver, {"batch_size": 16, "buffer_size": 64}, 200, Grouped())
        for (agent, time), rows in by_step(batches).items():
            mates = [other for other in range(8) if other != agent and time < LENGTHS[other]]
            ends = time + 1 == LENGTHS[agent]
            next_mates = mates if ends else [other for other in mates if time + 1 < LENGTHS[other]]
            for row in rows:
                seen, outcomes = row.mates, row.outcomes
                assert sorted(seen.obs[0][seen.present].tolist()) == [[other, time] for other in mates], driver
                seen = outcomes.next_mates
                assert sorted(seen.obs[0][seen.present].tolist()) == [[other, time + 1] for other in next_mates], driver
                assert outcomes.mate_reward == sum(other + time / 8 for other in mates)
                # The group's last member is interrupted, and the others end while it plays on.
                assert not outcomes.terminated and outcomes.truncated == (ends or (time + 1) % HORIZON == 0)
