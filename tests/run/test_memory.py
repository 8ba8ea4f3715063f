"""Memory under both drivers: pieces of episodes must compute what whole episodes do."""

import collections

import jax
import numpy as np

from jaxagents.algos import ppo, proximal
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.env.builtin import TASKS
from jaxagents.env.builtin.task import Scene
from jaxagents.env.source import Report
from jaxagents.run.assemble import assemble
from jaxagents.run.device_programs import OnPolicyProgram
from jaxagents.run.host_blocks import Blocks
from jaxagents.run.on_policy import OnPolicyLearning
from tests.run.test_host_driver import drive
from tests.support import deciding, ending

FROZEN = {
    "hyperparameters": {"batch_size": 12, "buffer_size": 60, "learning_rate": 0, "learning_rate_schedule": "constant"},
    "network_settings": {"hidden_units": 8, "num_layers": 1, "memory": {"sequence_length": 3, "memory_size": 8}},
    "time_horizon": 7,
}


def test_on_the_host_pieces_give_the_log_probabilities_that_acted_and_the_values_of_whole_episodes(monkeypatch):
    rng, running, episodes, scored = np.random.default_rng(0), collections.defaultdict(list), [], []

    def polls():
        for _ in range(150):
            player, ids = int(rng.integers(2)), np.flatnonzero(rng.random(3) < 0.8)
            ended = [agent for agent in range(3) if running[player, agent] and rng.random() < 0.08]
            last, obs = (np.float32(rng.normal(size=(len(each), 1))) for each in (ended, ids))
            episodes.extend([*running.pop((player, agent)), x] for agent, x in zip(ended, last, strict=True))
            for agent, x in zip(ids, obs, strict=True):
                running[player, agent].append(x)
            yield [Report(player, {"A?team=0": (deciding(ids, obs), ending(ended, last, interrupted=True))})]

    def watched(self, state, pieces, score=Blocks.score):
        scores = score(self, state, pieces)
        scored.append((self._store.gather(pieces, np.arange(len(pieces.rows)), outcomes=False), scores))
        return scores

    monkeypatch.setattr(Blocks, "score", watched)
    learner = drive(polls(), config={"default_settings": FROZEN})[0].learners["A"]
    algorithm, state = learner.algorithm, learner.state
    assert len(scored) > 4 and learner.gradient_steps > 0

    episodes += running.values()
    whole = np.zeros((max(map(len, episodes)), len(episodes), 1), np.float32)
    for column, episode in enumerate(filter(None, episodes)):
        whole[: len(episode), column] = episode
    inputs = [whole], np.zeros((len(episodes), 8)), np.zeros(whole.shape[:2], bool)
    values = np.asarray(jax.jit(algorithm.critic.apply)({"params": state.critic}, *inputs)[0])[..., 0, 0]
    expected = dict(zip(whole[:-1].ravel(), np.stack([values[:-1], values[1:]], -1).reshape(-1, 2), strict=True))

    batch = jax.tree.map(
        lambda *x: np.concatenate(x, axis=1), *(b.replace(memory=b.memory[None], critic_memory=None) for b, _ in scored)
    )
    found = np.concatenate([np.concatenate([s.value, s.next_value], -1) for _, s in scored]).swapaxes(0, 1)
    np.testing.assert_allclose(found[batch.valid], [expected[x] for x in batch.obs[0][batch.valid, 0]], atol=1e-5)
    assert_same_log_probabilities(algorithm, state, batch.replace(memory=batch.memory[0]))
    assert not batch.valid.all() and batch.memory.any()


def assert_same_log_probabilities(algorithm, state, batch):
    acted = jax.jit(algorithm.actor.run)(state.policy, batch.obs, batch.action_mask, batch.memory, batch.first)
    valid = np.asarray(batch.valid)
    np.testing.assert_allclose(acted.distribution.log_prob(batch.action)[valid], batch.log_prob[valid], atol=2e-6)


def test_on_the_device_every_minibatch_starts_from_the_memories_that_acted_and_scored():
    class Checking(ppo.PPO):
        def loss(self, params, state, batch, coefficients):
            distribution, value, _ = self._evaluate(params, state, batch)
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
    program = OnPolicyProgram(Scene(task), Checking(algorithm.actor), pace)
    state, play = jax.jit(lambda key: (algorithm.init(key), program.reset(key)))(jax.random.PRNGKey(0))
    iterate = jax.jit(program.iterate)
    for _ in range(2):
        state, play, _, errors = iterate(state, play, schedule.start)
        assert errors["log_prob"] < 2e-6 and errors["value"] < 1e-5 and errors["begins"] > 0
    assert program.shape == (27, 16) and play.critic_memory.any()


def test_cutting_off_the_padding_that_all_pieces_have_changes_no_weight(monkeypatch):
    def polls():
        rng, age = np.random.default_rng(0), 0
        for turn in range(60):
            ended = [0, 1, 2] if (age := age + 1) > (3 if turn < 30 else 7) else []
            age, (now, last) = 1 if ended else age, rng.normal(size=(2, 3, 1))
            yield [Report(0, {"A?team=0": (deciding([0, 1, 2], now, rng.normal()), ending(ended, last[ended], 1.0))})]

    memory, lengths, score = {"sequence_length": 16, "memory_size": 8}, set(), Blocks.score
    entry = {"hyperparameters": {"batch_size": 48, "buffer_size": 96}, "time_horizon": 16}
    config = {"default_settings": entry | {"network_settings": FROZEN["network_settings"] | {"memory": memory}}}
    monkeypatch.setattr(Blocks, "score", lambda *args: lengths.add(args[2].rows.shape[1]) or score(*args))
    short = drive(polls(), config=config)[0].learners["A"]
    assert lengths == {4, 8} and short.gradient_steps > 20
    monkeypatch.setattr(OnPolicyLearning, "_shortened", lambda _, pieces: pieces)
    whole = drive(polls(), config=config, run_id="whole")[0].learners["A"]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), short.state, whole.state)
