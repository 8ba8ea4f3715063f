"""A replay that is saved by one driver and loaded by either."""

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.data.replay import Replay
from jaxagents.data.store import Store
from jaxagents.drivers.device.replay_file import empty_replay, replay_to_ring, ring_to_replay
from jaxagents.drivers.device.ring import cut_into_sequences
from jaxagents.env import BuiltinEnvironment
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.training.assemble import assemble
from tests.drivers.solo import Solo
from tests.drivers.test_probes import NAME, Chain
from tests.driving import TINY


def n_step_rows(batch):
    """What an update reads of each row of a batch with T = 1."""
    steps = batch, *batch.successors
    last = steps[-1].outcomes
    rewards = [(step.valid, step.outcomes.reward) for step in steps]
    return jax.device_get((batch.obs, batch.action.continuous, rewards, last.next_obs, last.terminated))


def test_a_ring_that_has_wrapped_gives_the_same_returns_from_its_file_on_both_drivers(tmp_path):
    entry = TINY | {"trainer_type": "nsac", "hyperparameters": {"n_step": 3, "buffer_size": 600}, "time_horizon": 3}
    algorithm, _, schedule = assemble("Probe", Chain.behaviors[NAME], BehaviorSettings(**entry))
    program = Solo.of(Chain(), algorithm, schedule._replace(buffer_size=450)).program

    @jax.jit
    def filled(key):
        def step(carry, _):
            state, played = program.play({"Probe": policy}, {}, {"Probe": 1.0}, carry[0])
            return (state, carry[1].insert(cut_into_sequences(played[NAME].batch, 1))), None

        policy, (state, kept) = algorithm.init(key).policy, program.start(key)
        empty = kept["Probe"].replay.ring
        return empty, jax.lax.scan(step, (state, empty), length=3)[0][1]

    empty, ring = filled(jax.random.PRNGKey(0))
    assert 0 < ring.position < ring.filled == 450
    minibatch = jax.jit(lambda ring, places: ring.minibatch(places, 3))
    expected = n_step_rows(minibatch(ring, (ring.position + np.arange(450)) % 450))
    assert expected[2][2][0].any()

    ring_to_replay(ring, algorithm).saving(tmp_path / "replay")()
    on_host, for_device = Replay(Store.serving(algorithm), 450, 1), empty_replay(algorithm, 450)
    for replay in (on_host, for_device):
        replay.load(tmp_path / "replay")
    np.testing.assert_equal(
        n_step_rows(on_host.store.gather(on_host.sequences, np.arange(450), outcomes=True)), expected
    )
    np.testing.assert_equal(n_step_rows(minibatch(replay_to_ring(for_device, empty), np.arange(450))), expected)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["device", "host"])
def test_a_resume_on_the_device_learns_at_once_at_the_pace_of_its_step(first, capsys):
    sizes = {"batch_size": 16, "buffer_init_steps": 1000, "steps_per_update": 2, "full_pace_steps": 1000}
    entry = TINY | {"trainer_type": "nsac", "hyperparameters": sizes}

    def train(env, max_steps, **flags):
        run = jaxagents.learn({"default_settings": entry | {"max_steps": max_steps}}, env, seed=0, **flags)
        return Checkpoint.read(run.folder / "FoodCollector" / "checkpoint.safetensors")

    before = train("builtin:FoodCollector" if first == "device" else BuiltinEnvironment("FoodCollector"), 2000)
    after = train("builtin:FoodCollector", 4000, resume=True)
    output = capsys.readouterr()
    assert "steps of replay from" in output.out and "from Python" not in output.out and not output.err
    assert after.gradient_steps - before.gradient_steps == pytest.approx(500 * np.log(2), rel=0.1)


@pytest.mark.slow
def test_a_resume_says_that_a_replay_has_become_too_large_to_keep(capsys):
    entry = TINY | {"trainer_type": "nsac", "hyperparameters": {"buffer_size": 20_000_000}}
    for max_steps in (600, 20_000_000):
        config = {"default_settings": entry | {"max_steps": max_steps, "summary_freq": 700}}
        env = BuiltinEnvironment("FoodCollector")
        jaxagents.learn(config, env, resume=max_steps > 600, callbacks=[lambda summary: True])
    assert "it is no longer saved" in capsys.readouterr().err
