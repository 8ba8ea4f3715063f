"""What can be shown of accelerators without one."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxagents.algos.algorithm import CLONING
from jaxagents.config.load import load_settings
from jaxagents.data.store import Sequences, Store
from jaxagents.env.builtin import find_task
from jaxagents.runtime import compiled
from jaxagents.runtime.data_parallel import DataParallel
from jaxagents.training.assemble import assemble
from tests.drivers.solo import Solo
from tests.support import EVERY_SENSOR


def assert_portable(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments)
    assert not re.search(r"\bf64\b|xf64\b|callback|stablehlo\.(send|recv|infeed|outfeed)", exported.mlir_module())
    return exported


def recipe(spec, trainer_type, signals=False):
    network = {"hidden_units": 4, "num_layers": 1, "normalize": True, "vis_encode_type": "match3"}
    entry = {"trainer_type": trainer_type, "hyperparameters": {"batch_size": 4, "buffer_size": 64}}
    entry["network_settings"] = network | {"memory": {"sequence_length": 2, "memory_size": 4}}
    if signals:
        own, gail = {"network_settings": network}, {"demo_path": "unread", "use_actions": True, "use_vail": True}
        entry["reward_signals"] = {"extrinsic": {}, "curiosity": own, "rnd": own, "gail": own | gail}
        entry["behavioral_cloning"] = {"demo_path": "unread"}
    return assemble("A", spec, load_settings({"default_settings": entry}).default_settings)


def blank_batch(store, length):
    store.rows.reserve(1)
    if store.holds_mates:
        store.rows.widen("mates", 2, 0)
    return store.gather(
        Sequences(np.zeros((1, length), int), np.ones((1, length), bool)), np.zeros(2, int), outcomes=True
    )


@pytest.mark.parametrize("trainer_type", ["ppo", "sac", "poca"])
def test_acting_and_learning_lower_for_cuda_and_tpu(trainer_type):
    """With every kind of sensor and action, memory and, under PPO, every signal and cloning."""
    algorithm, schedule, _ = recipe(EVERY_SENSOR, trainer_type, signals=trainer_type == "ppo")
    state, batch = jax.eval_shape(algorithm.init, jax.random.PRNGKey(0)), blank_batch(Store.serving(algorithm), 2)

    def learn(state, batch, coefficients, demonstrations):
        state = state.replace(policy=algorithm.absorb(state.policy, batch))
        if algorithm.on_policy:
            targets, _ = algorithm.targets(algorithm.score(state, batch, coefficients)[0], coefficients)
            batch = batch.replace(targets=targets)
        state, metrics = algorithm.learn_from_minibatch(state, batch, coefficients, demonstrations)
        return algorithm.clone(state, coefficients, demonstrations), metrics

    seen = [obs[0] for obs in batch.obs], batch.action_mask[0]
    assert "convolution" in assert_portable(algorithm.act, state.policy, *seen, state.key, batch.memory).mlir_module()
    assert_portable(learn, state, batch, schedule.start, {CLONING: batch, "gail": blank_batch(Store(EVERY_SENSOR), 1)})


@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_the_device_program_lowers_for_four_gpus_or_tpus(trainer_type):
    task, key = find_task("FoodCollector"), jax.random.PRNGKey(0)
    algorithm, schedule, pace = recipe(*task.behaviors.values(), trainer_type)
    program = Solo.of(task, algorithm, pace, 1000, data_parallel=DataParallel.over(jax.devices("cpu")))
    assert_portable(program.iterate, *(jax.eval_shape(f, key) for f in (algorithm.init, program.start)), schedule.start)


def test_the_check_sees_what_it_looks_for():
    with jax.enable_x64(), pytest.raises(AssertionError):
        assert_portable(lambda x: x * 2, np.zeros(2))
    with pytest.raises((AssertionError, NotImplementedError, ValueError)):
        assert_portable(lambda x: jax.pure_callback(np.sin, x, x), np.zeros(2, np.float32))


@pytest.mark.parametrize(("asked", "expected"), [({}, "false"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true")])
def test_gpu_memory_is_preallocated_only_on_request(asked, expected):
    others = {key: value for key, value in os.environ.items() if "PREALLOCATE" not in key}
    code = "import os, jaxagents; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    assert subprocess.check_output([sys.executable, "-c", code], env=others | asked, text=True).strip() == expected


@pytest.mark.parametrize(("chosen", "expected"), [(None, "HIGHEST"), ("bfloat16", "DEFAULT")])
def test_products_on_a_tpu_have_full_precision_unless_the_user_chooses(chosen, expected):
    algorithm, _, _ = recipe(EVERY_SENSOR, "ppo")
    state, batch = jax.eval_shape(algorithm.init, jax.random.PRNGKey(0)), blank_batch(Store.serving(algorithm), 1)
    arguments = state.policy, [obs[0] for obs in batch.obs], batch.action_mask[0], state.key, batch.memory
    with jax.default_matmul_precision(chosen):
        text = jax.export.export(compiled.jit(algorithm.act), platforms=["tpu"])(*arguments).mlir_module()
    products = [line for line in text.splitlines() if re.search(r"stablehlo\.(dot_general|convolution)", line)]
    assert len(products) > 5 and {"HIGHEST" if "HIGHEST" in line else "DEFAULT" for line in products} == {expected}
