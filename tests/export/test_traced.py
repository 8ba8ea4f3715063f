"""Modules that have no emitter: onnxruntime on their translation against JAX."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxagents import ActionSpec, BehaviorSpec, ObservationSpec
from jaxagents.errors import ConfigError, ExportError
from jaxagents.export.check import SAFEST_OPERATORS, check_model
from jaxagents.export.model import to_onnx
from jaxagents.export.traced import arithmetic
from jaxagents.export.verify import largest_error, require_exportable
from jaxagents.nets import Actor, Architecture, init_policy
from tests.support import EVERY_SENSOR

SPEC = BehaviorSpec(
    [ObservationSpec((5,)), ObservationSpec((2, 9, 8), (1, 2, 2)), ObservationSpec((4, 3), (4, 1))], ActionSpec(2, (3,))
)
ACTIVATIONS = nn.relu, nn.gelu, nn.elu, nn.tanh, nn.silu, nn.leaky_relu, nn.softplus, nn.sigmoid, nn.relu6


class Compact(nn.Module):
    function: object

    @nn.compact
    def __call__(self, *inputs):
        return self.function(*inputs)


def own(function, **architecture):
    return Actor(SPEC, Architecture(actor_body=lambda *_: Compact(function), **architecture))


def random_policy(actor, generator):
    """No weight is 0 or 1, and no initialiser has to be compiled."""

    def fill(leaf):
        fan_in = np.prod(leaf.shape[:-1]) if len(leaf.shape) > 1 else 2
        return np.float32(generator.normal(0, fan_in**-0.5, leaf.shape))

    shapes = jax.eval_shape(lambda: init_policy(actor, jax.random.key(0)))
    normalizer = actor.architecture.new_normalizer(actor.spec.observation_specs)
    return shapes.replace(params=jax.tree.map(fill, shapes.params), normalizer=normalizer)


def assert_exports(actor, seed=0):
    generator = np.random.default_rng(seed)
    policy = random_policy(actor, generator)
    assert largest_error(actor, policy, generator) < 1e-5
    model = to_onnx(actor, policy)
    assert not check_model(model.SerializeToString())
    return {node.op_type for node in model.graph.node}


def composition(seed, vector, image, entities):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    def mix(x):
        for _ in range(random.integers(1, 4)):
            norm, activation, width = pick(nn.LayerNorm, nn.RMSNorm), pick(*ACTIVATIONS), x.shape[-1]
            layer = nn.Sequential(
                [norm(), nn.Dense(pick(6, 20)), activation, nn.Dense(width, use_bias=pick(True, False))]
            )
            x = pick(0, x) + layer(x)
        return x

    image = jnp.moveaxis(image, 1, -1)
    for _ in range(random.integers(3)):
        window = {"strides": pick(1, 2), "kernel_dilation": pick(1, 2), "feature_group_count": pick(1, 2)}
        image = pick(*ACTIVATIONS)(nn.Conv(pick(4, 6), pick((3, 3), (2, 3), (1, 1)), padding="SAME", **window)(image))
    image = pick(nn.max_pool, nn.avg_pool, lambda x, *_: x)(image, (2, 2), (2, 1), "SAME")
    tokens = nn.Dense(8)(entities)
    for _ in range(random.integers(3)):
        mask = pick(None, (entities[..., 0] > -0.5)[:, None, None], nn.make_causal_mask(entities[..., 0]))
        tokens = mix(tokens + nn.MultiHeadDotProductAttention(pick(1, 2, 4))(tokens, mask=mask))
    parts = vector, image.reshape(len(image), -1), pick(tokens.mean(axis=1), tokens.max(axis=1), tokens[:, -1])
    return mix(nn.Dense(12)(jnp.concatenate(parts, axis=-1)))


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 200))])
def test_a_random_composition_exports(seed):
    cells = None, nn.GRUCell, lambda size: nn.OptimizedLSTMCell(size // 2), nn.SimpleCell
    cell = cells[seed % len(cells)]
    assert_exports(own(functools.partial(composition, seed), own_cell=cell, memory_size=6 if cell else 0), seed)


@pytest.mark.parametrize(
    "function",
    [
        lambda vector, *_: jnp.where(vector > 0, jnp.log(vector), 1 - vector**3) / (2 + jnp.abs(vector)) ** 0.5,
        lambda vector, *_: jnp.hstack([jnp.ones((len(vector), 2)), np.ones((len(vector), 1)), jnp.tile(vector, 2)]),
        lambda vector, _, entities: (vector[:, None, :3] * entities + jnp.sin(jnp.arange(3.0))).sum(axis=1),
        lambda vector, *_: nn.gelu(jnp.stack(jnp.split(vector[:, 1:], 2, axis=1), 1), approximate=False).min(axis=1),
        lambda _, __, entities: nn.Conv(2, (3,), padding="CAUSAL")(entities).reshape(len(entities), -1),
        lambda _, image, __: nn.GroupNorm(2)(jnp.moveaxis(image, 1, -1)).var(axis=1)[:, 0],
        lambda vector, *_: nn.remat(nn.Dense)(3)(nn.Dropout(0.5, deterministic=True)(nn.log_softmax(vector))),
        lambda _, __, entities: entities.sum(axis=1) / jnp.maximum((entities[..., :1] > 0).sum(axis=1), 1),
        lambda vector, *_: jnp.sqrt(nn.Dropout(0.1)(vector, True)),
    ],
    ids=range(9),
)
def test_other_idioms_export(function):
    assert_exports(own(function))


def test_the_networks_of_the_settings_export_with_the_safest_operators():
    settings = {"layer_norm": True, "residual_blocks": 2, "activation": "gelu", "memory_cell": "gru", "memory_size": 6}
    architecture = Architecture((8, 8), True, image_encoder="match3", goal_hypernetwork=True, **settings)
    assert assert_exports(Actor(EVERY_SENSOR, architecture)) <= SAFEST_OPERATORS
    assert_exports(Actor(SPEC, Architecture((8,), activation="elu", critic_only_sensors=(1,))))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda vector, *_: jnp.sin(vector), "the primitive 'sin'"),
        (lambda vector, *_: jnp.sort(vector), "the primitive 'sort'"),
        (lambda vector, *_: vector - vector.mean(axis=0), "'reduce_sum' across the batch"),
        (lambda vector, *_: jnp.float32(jnp.int32(vector)), "'convert_element_type' for int32"),
        (lambda _, __, entities: nn.RNN(nn.GRUCell(2))(entities)[:, -1], "the primitive 'scan'"),
    ],
    ids=range(5),
)
def test_anything_else_is_refused_by_name(function, words):
    actor = own(function)
    with pytest.raises(ExportError, match=f"Compact cannot be exported to ONNX: it uses .*{words}"):
        to_onnx(actor, random_policy(actor, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda vector, *_: nn.BatchNorm(use_running_average=False)(vector), "BatchNorm cannot be trained"),
        (lambda vector, *_: nn.Dropout(0.1)(vector, deterministic=False), "Dropout cannot be trained"),
        (lambda _, __, x: nn.MultiHeadDotProductAttention(1, dropout_rate=0.1)(x)[:, 0], "Dropout cannot be trained"),
        (lambda vector: vector, r"called with arrays of the shapes \[1, 5\], \[1, 2, 9, 8\], \[1, 4, 3\]"),
        (lambda _, image, __: image, r"one array \[B, features\]"),
    ],
    ids=range(5),
)
def test_what_cannot_be_trained_is_refused(function, words):
    with pytest.raises(ConfigError, match=words):
        random_policy(own(function), np.random.default_rng(0))


def test_a_wrong_translation_is_caught_although_the_weights_start_at_zero(monkeypatch):
    actor = own(lambda vector, *_: nn.Dense(4, kernel_init=nn.initializers.zeros)(nn.tanh(vector)))
    policy = init_policy(actor, jax.random.key(0))
    require_exportable(actor, policy)
    monkeypatch.setitem(arithmetic.RULES, "tanh", arithmetic.RULES["logistic"])
    with pytest.raises(ExportError, match="differs from it by"):
        require_exportable(actor, policy)
