"""Updates on four simulated devices, against the same on one."""

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents.algos.nsac import NSAC
from jaxagents.drivers.host.peers import minibatch_places
from jaxagents.env import BuiltinEnvironment
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.training.registry import TRAINERS

slow = pytest.mark.slow


def train(trainer_type, task, on_device, max_steps, **flags):
    """A minibatch has 7 sequences of 3 steps, and episodes leave some of them short."""
    sizes = {"batch_size": 21, "buffer_size": 96, "learning_rate": 1e-3, "learning_rate_schedule": "constant"}
    sizes |= {"steps_per_update": 16} if not TRAINERS[trainer_type].on_policy else {"num_epoch": 1}
    network = {
        "hidden_units": 8,
        "num_layers": 1,
        "normalize": True,
        "memory": {"sequence_length": 3, "memory_size": 4},
    }
    if issubclass(TRAINERS[trainer_type], NSAC):  # It has no memory.
        sizes |= {"batch_size": 32, "buffer_init_steps": 0, "steps_per_update": 8}
        network["memory"] = None
    entry = {"trainer_type": trainer_type, "hyperparameters": sizes, "network_settings": network, "time_horizon": 4}
    env = f"builtin:{task}" if on_device else BuiltinEnvironment(task, seed=0)
    run = jaxagents.learn({"default_settings": entry | {"max_steps": max_steps}}, env, seed=0, device="cpu", **flags)
    return Checkpoint.read(run.folder / task / "checkpoint.safetensors")


@pytest.mark.parametrize(
    ("trainer_type", "task", "on_device", "max_steps"),
    [
        ("ppo", "FoodCollector", False, 130),
        pytest.param("sac", "FoodCollector", False, 130, marks=slow),
        pytest.param("poca", "DungeonEscape", False, 200, marks=slow),
        pytest.param("ppo", "FoodCollector", True, 100, marks=slow),
        pytest.param("sac", "FoodCollector", True, 100, marks=slow),
        pytest.param("nsac", "FoodCollector", False, 130, marks=slow),
        pytest.param("nsac", "FoodCollector", True, 100, marks=slow),
    ],
)
@pytest.mark.usefixtures("forget_registrations")
def test_four_devices_learn_what_fewer_do(trainer_type, task, on_device, max_steps):
    """Alone, the device driver draws from another generator, so there the comparison is with two devices."""
    shardings = []

    @jaxagents.register("watched")
    class Watched(TRAINERS[trainer_type]):
        def update(self, state, batch, coefficients):
            jax.debug.inspect_array_sharding(batch.log_prob, callback=shardings.append)
            return super().update(state, batch, coefficients)

    one = train(trainer_type, task, on_device, max_steps, run_id="one", num_devices=2 if on_device else 1)
    four = train("watched", task, on_device, max_steps, num_devices=4)
    assert four.gradient_steps == one.gradient_steps >= 4
    assert shardings and all(each.shard_shape((3, 8, 1)) == (3, 2, 1) for each in shardings)
    assert any(np.abs(values).max() > 1e-3 for name, values in one.arrays.items() if name.startswith("opt_state/mu"))
    for name, values in one.arrays.items():
        np.testing.assert_allclose(four.arrays[name], values, rtol=1e-3, atol=2e-5, err_msg=name)
    print("Largest difference:", max(np.abs(four.arrays[name] - x).max(initial=0) for name, x in one.arrays.items()))


@slow
@pytest.mark.parametrize("on_device", [False, True])
def test_a_run_resumes_on_another_number_of_devices(on_device):
    steps = [
        train("ppo", "FoodCollector", on_device, 300 * sitting, num_devices=count, resume=sitting > 1).gradient_steps
        for sitting, count in enumerate((3, 1, 2), start=1)
    ]
    assert 0 < steps[0] < steps[1] < steps[2]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"num_devices": 5, "device": "cpu"}, "num_devices is 5, but from cpu:0 on, JAX has only 4"),
        ({"num_processes": 2}, "needs all of --coordinator"),
        ({"coordinator": "here", "num_processes": 2, "process_id": 0}, "should be like"),
        ({"coordinator": "localhost:1", "num_processes": 2, "process_id": 2}, "from 0 to 1"),
    ],
)
def test_impossible_scales_are_refused(flags, words):
    with pytest.raises(jaxagents.ConfigError, match=words):
        jaxagents.learn(None, "builtin:Basic", **flags)


@pytest.mark.parametrize("seed", range(20))
def test_hosts_fill_each_minibatch_exactly_and_in_proportion(seed):
    rng = np.random.default_rng(seed)
    counts, size, offsets = (
        [1, *rng.integers(30, size=seed % 5).tolist()],
        1 + seed**2 % 37,
        rng.random(4000, np.float32),
    )
    places = np.array([minibatch_places(counts, host, size, size, offsets) for host in range(len(counts))])
    assert (places.sum(axis=(0, 2)) == size).all()
    np.testing.assert_allclose(places.sum(axis=2).mean(axis=1), size * np.divide(counts, sum(counts)), atol=0.03)
