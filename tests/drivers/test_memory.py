"""Memory under both drivers: sequences of episodes must compute what whole episodes do."""

import collections

import jax
import numpy as np
import pytest

from jaxagents.algos import ppo, proximal
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.drivers.host.on_policy import PaddedSizes
from jaxagents.env.builtin import TASKS
from jaxagents.env.source import Report
from jaxagents.training.assemble import assemble
from tests.drivers.solo import Solo
from tests.driving import drive
from tests.spying import register_spy, valid_rows
from tests.support import deciding, ending

FROZEN = {
    "hyperparameters": {"batch_size": 12, "buffer_size": 60, "learning_rate": 0, "learning_rate_schedule": "constant"},
    "network_settings": {"hidden_units": 8, "num_layers": 1, "memory": {"sequence_length": 3, "memory_size": 8}},
    "time_horizon": 7,
}


@pytest.mark.usefixtures("forget_registrations")
def test_on_the_host_sequences_give_the_log_probabilities_that_acted_and_the_values_of_whole_episodes():
    rng, running, episodes = np.random.default_rng(0), collections.defaultdict(list), []

    def polls():
        for _ in range(150):
            player, ids = int(rng.integers(2)), np.flatnonzero(rng.random(3) < 0.8)
            ended = [agent for agent in range(3) if running[player, agent] and rng.random() < 0.08]
            last, obs = (np.float32(rng.normal(size=(len(each), 1))) for each in (ended, ids))
            episodes.extend([*running.pop((player, agent)), x] for agent, x in zip(ended, last, strict=True))
            for agent, x in zip(ids, obs, strict=True):
                running[player, agent].append(x)
            yield [Report(player, {"A?team=0": (deciding(ids, obs), ending(ended, last, interrupted=True))})]

    def values_as_targets(self, scores, coefficients):
        return proximal.Targets(0.0 * scores.valid, scores.value, scores.next_value), {}

    batches = register_spy(ppo.PPO, targets=values_as_targets)
    behavior = drive(polls(), config={"default_settings": FROZEN | {"trainer_type": "spy"}})[0].behaviors["A"]
    algorithm, state, rows = behavior.algorithm, behavior.learner.state, valid_rows(batches)
    assert len(batches) == behavior.learner.gradient_steps > 50

    episodes += running.values()
    whole = np.zeros((max(map(len, episodes)), len(episodes), 1), np.float32)
    for column, episode in enumerate(filter(None, episodes)):
        whole[: len(episode), column] = episode
    inputs = [whole], np.zeros((len(episodes), 8)), np.zeros(whole.shape[:2], bool)
    values = np.asarray(jax.jit(algorithm.critic.apply)({"params": state.critic}, *inputs)[0])[..., 0, 0]
    expected = dict(zip(whole[:-1].ravel(), np.stack([values[:-1], values[1:]], -1).reshape(-1, 2), strict=True))

    found = np.concatenate([rows.targets.returns, rows.targets.baseline], axis=-1)
    np.testing.assert_allclose(found, [expected[x] for x in rows.obs[0][:, 0]], atol=1e-5)
    batches = [batch.replace(memory=batch.memory[None], critic_memory=None) for batch in batches]
    batch = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *batches)
    assert_same_log_probabilities(algorithm, state, batch.replace(memory=batch.memory[0]))
    assert not batch.valid.all() and batch.memory.any()


def assert_same_log_probabilities(algorithm, state, batch):
    acted = jax.jit(algorithm.actor.run)(state.policy, batch.obs, batch.action_mask, batch.memory, batch.first)
    valid = np.asarray(batch.valid)
    np.testing.assert_allclose(acted.distribution.log_prob(batch.action)[valid], batch.log_prob[valid], atol=2e-6)


def test_on_the_device_every_minibatch_starts_from_the_memories_that_acted_and_scored():
    class Checking(ppo.PPO):
        def loss(self, params, state, batch, coefficients):
            distribution = self.acting(state, params, batch).distribution
            value = self.score(state, batch, coefficients)[0].value
            errors = {
                "log_prob": abs(distribution.log_prob(batch.action) - batch.log_prob).max(),
                "value": abs(value - batch.targets.returns).max(),
                "begins": batch.first[1:].mean(),
            }
            return 0.0, errors

        def targets(self, scores, coefficients):
            return proximal.Targets(scores.valid, scores.value), {}

    task = TASKS["Hallway"]
    settings = BehaviorSettings(**{**FROZEN, "hyperparameters": {"batch_size": 48, "buffer_size": 400}})
    algorithm, schedule, pace = assemble("Hallway", *task.behaviors.values(), settings)
    program = Solo.of(task, Checking(algorithm.actor), pace)
    state, play = jax.jit(lambda key: (algorithm.init(key), program.start(key)))(jax.random.PRNGKey(0))
    iterate = jax.jit(program.iterate)
    for _ in range(2):
        state, play, _, errors = iterate(state, play, schedule.start)
        assert errors["log_prob"] < 2e-6 and errors["value"] < 1e-5 and errors["begins"] > 0
    assert program.program.length == 27 and play.kept["Hallway"].critic_memory.any()


@pytest.mark.usefixtures("forget_registrations")
@pytest.mark.slow
def test_cutting_off_the_padding_that_all_sequences_have_changes_no_weight(monkeypatch):
    def polls():
        rng, age = np.random.default_rng(0), 0
        for turn in range(60):
            ended = [0, 1, 2] if (age := age + 1) > (3 if turn < 30 else 7) else []
            age, (now, last) = 1 if ended else age, rng.normal(size=(2, 3, 1))
            yield [Report(0, {"A?team=0": (deciding([0, 1, 2], now, rng.normal()), ending(ended, last[ended], 1.0))})]

    batches, memory = register_spy(ppo.PPO), {"sequence_length": 16, "memory_size": 8}
    entry = {"trainer_type": "spy", "hyperparameters": {"batch_size": 48, "buffer_size": 96}, "time_horizon": 16}
    config = {"default_settings": entry | {"network_settings": FROZEN["network_settings"] | {"memory": memory}}}
    short = drive(polls(), config=config)[0].behaviors["A"].learner
    assert {len(batch.valid) for batch in batches} == {4, 8} and short.gradient_steps > 20
    monkeypatch.setattr(PaddedSizes, "length_for", lambda *_: 16)
    whole = drive(polls(), config=config, run_id="whole")[0].behaviors["A"].learner
    assert len(batches[-1].valid) == 16
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), short.state, whole.state)
