"""Flax against onnxruntime on mixes of sensors, actions, memory and algorithm."""

import jax
import numpy as np
import onnx
import pytest

from jaxagents import ActionSpec, BehaviorSpec, ObservationSpec
from jaxagents.export.check import SAFEST_OPERATORS, check_model
from jaxagents.export.model import to_onnx
from jaxagents.nets.actor import Actor, init_policy
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.images import SMALLEST_SIDE
from jaxagents.nets.layers import ACTIVATIONS
from tests.export.test_model import both_outputs, random_policy, signature
from tests.support import onnx_session, vector_spec

ROWS = 4


def draw_actor(seed):
    """The seed cycles through each choice at its own period; sizes are drawn."""
    rng, encoder = np.random.default_rng(seed), list(SMALLEST_SIDE)[seed % 5]
    sides = SMALLEST_SIDE[encoder] + rng.integers(0, 9, 2)
    kinds = {
        "v": lambda: ObservationSpec((rng.integers(1, 6),)),
        "g": lambda: ObservationSpec((rng.integers(1, 4),), (), 1),
        "e": lambda: ObservationSpec(rng.integers(2, 6, 2), (4, 1)),
        "i": lambda: ObservationSpec((rng.integers(1, 5), *sides), compressed=seed % 2 == 0),
        "I": lambda: ObservationSpec((2, *sides), (), 1),
    }
    sensors = [kinds[kind]() for kind in ["iv", "eig", "vi", "I", "ievge", "e", "gv", "ee", "g", "ve"][seed]]
    actions = ActionSpec(*[(2, ()), (0, (3, 2)), (1, (4,))][seed % 3])
    widths, activation = tuple(rng.integers(3, 12, rng.integers(1, 4)).tolist()), list(ACTIVATIONS)[seed % 4]
    architecture = Architecture(widths, seed % 4 < 2, activation, encoder, seed != 6, 8 * (seed % 2))
    return Actor(BehaviorSpec(sensors, actions), architecture, squashed=seed % 4 in (0, 3))


def draw_obs(rng, sensor, steps):
    """[steps, ROWS, ...]. Row 0 is all zeros; a list of entities has one in row 1, and all in the others."""
    shape = (steps, ROWS, *sensor.shape)
    values = rng.integers(256, size=shape) if sensor.compressed else rng.normal(size=shape)
    values[:, 0] = 0
    if len(sensor.shape) == 2:
        values[:, 1, 1:] = 0
    return values.astype(sensor.stored_dtype)


@pytest.mark.parametrize("seed", range(10))
def test_onnxruntime_agrees_with_flax(seed):
    actor, rng = draw_actor(seed), np.random.default_rng(seed)
    actions, memory_size = actor.spec.action_spec, actor.architecture.memory_size
    policy = jax.tree.map(
        lambda x: x / np.sqrt(np.prod(x.shape[:-1], dtype="f") / 9) if x.ndim > 1 else x, random_policy(actor, seed)
    )
    steps = 100 if memory_size else 2
    obs = [draw_obs(rng, sensor, steps) for sensor in actor.spec.observation_specs]
    forbidden = rng.random((steps, ROWS, sum(actions.discrete_branches))) < 0.3
    memory, first = np.zeros((ROWS, memory_size), np.float32), np.zeros((steps, ROWS), bool)

    @jax.jit
    def in_flax(policy, obs):
        distribution, _, memories = actor.apply(
            {"params": policy.params}, policy.normalizer(obs), forbidden, memory, first
        )
        return actor.to_environment(distribution.mode()), memories

    expected, memories = jax.device_get(in_flax(policy, obs))
    model = to_onnx(actor, policy)
    assert check_model(model.SerializeToString()) == []
    assert {node.op_type for node in model.graph.node} <= SAFEST_OPERATORS
    session, outputs = onnx_session(model.SerializeToString()), {"recurrent_out": memory[:, None]}
    for t in range(steps):
        feed = {f"obs_{i}": np.float32(x[t] / 255 if x.dtype == np.uint8 else x[t]) for i, x in enumerate(obs)}
        feed |= {"action_masks": np.float32(~forbidden[t]), "recurrent_in": outputs.get("recurrent_out")}
        values = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
        outputs = dict(zip([each.name for each in session.get_outputs()], values, strict=True))
        if actions.continuous_size:
            np.testing.assert_allclose(outputs["deterministic_continuous_actions"], expected.continuous[t], atol=1e-4)
        if actions.discrete_size:
            np.testing.assert_array_equal(outputs["deterministic_discrete_actions"], expected.discrete[t])
        if memory_size:
            np.testing.assert_allclose(outputs["recurrent_out"][:, 0], memories[t], atol=1e-4, rtol=1e-5)


def test_a_squashed_actor_samples_the_same_distribution():
    actor, rows = Actor(vector_spec([2], 3), Architecture((5,)), squashed=True), 40_000
    inputs = [np.ones((rows, 2), np.float32)], np.zeros((rows, 0), bool)
    distribution, outputs = both_outputs(actor, random_policy(actor), *inputs)
    ours = np.tanh(distribution.sample(jax.random.key(0)).continuous)
    theirs = outputs["continuous_actions"]
    np.testing.assert_allclose([theirs.mean(0), theirs.std(0)], [ours.mean(0), ours.std(0)], atol=0.03)


@pytest.mark.slow
def test_neither_samples_a_forbidden_action_in_a_million_draws():
    actor, rows, allowed = Actor(vector_spec([1], 0, (210,)), Architecture((2,))), 20_000, {0, 101, 208}
    policy, obs = random_policy(actor), np.ones((rows, 1), np.float32)
    forbidden = np.tile(~np.isin(np.arange(210), list(allowed)), (rows, 1))
    session = onnx_session(to_onnx(actor, policy).SerializeToString())
    sample = jax.jit(
        lambda key, forbidden: actor.apply({"params": policy.params}, [obs], forbidden)[0].sample(key).discrete
    )
    for key in jax.random.split(jax.random.key(0), 50):
        (theirs,) = session.run(["discrete_actions"], {"obs_0": obs, "action_masks": np.float32(~forbidden)})
        assert set(np.unique(theirs)) == set(np.unique(np.asarray(sample(key, forbidden)))) == allowed


@pytest.mark.parametrize(
    ("name", "shapes", "actions", "memory_size"),
    [
        ("visual", [(12, 84, 84)], ActionSpec(2, ()), 0),
        ("attention", [(20, 23), (10,), (8,)], ActionSpec(0, (3, 3, 3)), 0),
        ("lstm_discrete", [(2,)], ActionSpec(0, (4,)), 256),
    ],
)
def test_signatures_and_forms_match_ml_agents_own(corpus, name, shapes, actions, memory_size):
    def forms(*models):
        return {(node.op_type, *sorted(a.name for a in node.attribute)) for each in models for node in each.graph.node}

    actor = Actor(
        BehaviorSpec(list(map(ObservationSpec, shapes)), actions), Architecture((4,), memory_size=memory_size)
    )
    blank = jax.tree.map(lambda x: np.ones(x.shape), jax.eval_shape(lambda: init_policy(actor, jax.random.key(0))))
    ours = to_onnx(actor, blank)
    assert signature(ours) == signature(onnx.load(corpus / "onnx" / f"{name}.onnx"))
    # ML-Agents' Tanh is in its SAC models, of which the corpus has none.
    assert forms(ours) - {("Tanh",)} <= forms(*map(onnx.load, (corpus / "onnx").glob("*.onnx")))
