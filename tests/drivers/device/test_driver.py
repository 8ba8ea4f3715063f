"""What only the device driver has: its replay, and its limits."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import jaxagents
from jaxagents.algos import SAC, Batch, Outcomes, SACCoefficients
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.env import BuiltinEnvironment, Outcome, Task, View
from jaxagents.nets import Actor, Architecture
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.training.assemble import assemble
from tests.data.test_demonstrations import SIGNALS, TAGS
from tests.drivers.solo import Solo
from tests.driving import TINY
from tests.support import ROOT, events, random_recording, save_demo, vector_spec

SPEC, MEMORY = (
    vector_spec([1], 1),
    {"hidden_units": 4, "num_layers": 1, "memory": {"sequence_length": 3, "memory_size": 4}},
)


@dataclasses.dataclass(frozen=True)
class Counting(Task):
    arenas, behaviors = 4, {"A": SPEC}

    def reset(self, key, parameters):
        return jnp.zeros(1)

    def observe(self, count):
        return {"A": View((count[None],), jnp.zeros((1, 0), bool))}

    def step(self, count, actions):
        return count + 1, {"A": Outcome.alone(0, False, count[0] == 999)}


def test_the_replay_keeps_the_newest_whole_sequences_and_samples_only_what_it_holds():
    class Watching(SAC):
        def update(self, state, batch, coefficients, demonstrations):
            seen = batch.obs[0][..., 0]
            whole = (seen == seen[0] + jnp.arange(3)[:, None]) & (batch.outcomes.next_obs[0][..., 0] == seen + 1)
            return state, {"whole": jnp.mean(whole & batch.valid, dtype=float), "Losses/Skipped Steps": 0.0}

    hyperparameters = {"batch_size": 6, "buffer_size": 30, "steps_per_update": 2.5, "buffer_init_steps": 14}
    settings = BehaviorSettings(
        trainer_type="sac", hyperparameters=hyperparameters, network_settings=MEMORY, time_horizon=2
    )
    algorithm, schedule, pace = assemble("A", SPEC, settings)
    program = Solo.of(Counting(), Watching(algorithm.actor), pace)
    state, play = jax.jit(lambda key: (algorithm.init(key), program.start(key)))(jax.random.PRNGKey(0))
    iterate, taken = jax.jit(program.iterate), 0
    for rollouts in range(1, 7):
        state, play, trace, metrics = iterate(state, play, schedule.start)
        taken += trace.gradient_steps
        assert taken == max(0, np.ceil((12 * rollouts - 14) / 2.5) - 1) and (rollouts == 1 or metrics["whole"] == 1)
    assert sorted(play.kept["A"].replay.ring.sequences.obs[0][:, 0, 0].tolist()) == [9] * 2 + [12] * 4 + [15] * 4


def test_sac_values_a_sequence_that_spans_two_episodes_as_it_would_each_alone():
    algorithm = SAC(Actor(SPEC, Architecture((4,), memory_size=4), squashed=True))
    state, rng = jax.jit(algorithm.init)(jax.random.PRNGKey(0)), np.random.default_rng(0)
    obs, next_obs, no = *rng.normal(size=(2, 6, 1, 1)).astype(np.float32), np.zeros((6, 1), bool)
    batch = Batch((obs,), None, None, None, ~no, Outcomes((next_obs,), 0.0 * no, 0.0 * no, no, no), first=no)

    def values(batch, memory):
        scores, _ = jax.jit(algorithm.score)(
            state, batch.replace(critic_memory=np.full((1, 4), memory, "f")), SACCoefficients()
        )
        return np.hstack([scores.value, scores.next_value])

    apart = [
        values(jax.tree.map(lambda x, at=at: x[at], batch), memory) for at, memory in ((slice(3), 1), (slice(3, 6), 0))
    ]
    np.testing.assert_allclose(values(batch.replace(first=np.arange(6)[:, None] == 3), 1), np.vstack(apart), atol=1e-6)


@pytest.mark.slow
def test_sac_with_memory_every_signal_and_cloning_compiles_whole_and_resumes(capsys):
    save_demo(random_recording(SPEC, [7, 9]))
    entry = {**TINY, "trainer_type": "sac", "network_settings": MEMORY, "reward_signals": SIGNALS, "max_steps": 4200}
    entry |= {"behavioral_cloning": {"demo_path": "a.demo"}, "time_horizon": 75}
    entry["hyperparameters"] = {"batch_size": 6, "steps_per_update": 100, "reward_signal_steps_per_update": 200}
    run = jaxagents.learn({"behaviors": {"A": entry}}, Counting(), seed=0)
    checkpoint = Checkpoint.read(run.folder / "A" / "checkpoint.safetensors")
    assert (checkpoint.gradient_steps, checkpoint.arrays["signals/rnd/opt_state/count"]) == (41, 20)
    assert set(events(run.folder / "A").Tags()["scalars"]) > TAGS and "from Python" not in capsys.readouterr().out
    assert run.resume(300).steps == {"A": 5100} and "was not kept" in capsys.readouterr().err


@pytest.mark.slow
def test_short_rollouts_get_a_warning_and_what_cannot_compile_a_line(capsys):
    jaxagents.learn({"behaviors": {"A": {**TINY, "max_steps": 0}}}, Counting(), num_areas=500)
    assert "With 2000 agents, a buffer of A holds only 1 steps of each" in capsys.readouterr().err
    entry = {**TINY, "trainer_type": "sac", "hyperparameters": {"save_replay_buffer": True}, "max_steps": 0}
    entry["network_settings"] = {"memory": {"sequence_length": 2, "memory_size": 2}}
    jaxagents.learn({"behaviors": {"A": entry}}, Counting(), force=True)
    assert "A run with save_replay_buffer and memory or sequences does not compile" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CartPole", "FoodCollector", "Hallway", "sac/FoodCollector", "sac/Hallway"])
def test_both_drivers_reach_the_same_return(name):
    task, config = name.removeprefix("sac/"), yaml.safe_load((ROOT / "configs" / f"{name}.yaml").read_text())
    device, host = (
        jaxagents.learn(config, env, seed=1, force=True).evaluate(256).mean
        for env in (f"builtin:{task}", BuiltinEnvironment(task, seed=1))
    )
    print(f"{name}: {device:.3f} on the device, {host:.3f} on the host")
    assert device == pytest.approx(host, rel=0.05)
