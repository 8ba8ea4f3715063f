import jax
import numpy as np
import pytest
from scipy import special

from jaxagents.nets.attention import EntityEncoder, SetAttention
from jaxagents.nets.images import SMALLEST_SIDE, Convolution, ImageEncoder
from jaxagents.nets.memory import LSTM

KEY = jax.random.key(0)


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])  # The last has cells narrower than its output.
def test_the_cpus_convolution_equals_xlas(size, stride):
    layer, rng = Convolution(3, 5, size, stride), np.random.default_rng(0)
    images, kernel = np.float32(rng.normal(size=(2, 21, 14, 3))), np.float32(rng.normal(size=(size, size, 3, 5)))
    np.testing.assert_allclose(jax.jit(layer.by_products)(images, kernel), layer.native(images, kernel), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "flat"),
    [("simple", 2592), ("nature_cnn", 3136), ("resnet", 2592), ("match3", 921600), ("fully_connected", 21168)],
)
def test_encoders_have_their_published_sizes_and_one_cell_at_their_smallest_side(kind, flat):
    def flat_size(side):
        shapes = jax.eval_shape(ImageEncoder(kind, 3, 8).init, KEY, np.zeros((1, 3, side, side), np.uint8))
        return shapes["params"]["output"]["kernel"].shape[0]

    assert flat_size(84) == flat
    assert flat_size(SMALLEST_SIDE[kind]) in (3, 32, 64, 144)


def test_entities_form_a_set_that_padding_does_not_change():
    encoder, rng = EntityEncoder(1, has_context=True), np.random.default_rng(0)
    entities, context = np.float32(rng.normal(size=(3, 4))), np.ones((4, 2), np.float32)
    padding = np.full((2, 4), 0.04)
    rows = [[entities, 0 * padding], [padding, entities[::-1]], [entities + 1, padding], [0 * entities, padding]]
    sets = [np.float32([np.vstack(parts) for parts in rows])]
    (plain, shuffled, other, empty), _ = jax.jit(encoder.init_with_output)(KEY, sets, context)
    np.testing.assert_allclose(plain, shuffled, atol=1e-5)
    assert np.abs(plain - other).max() > 0.1 and not empty.any()


def test_the_lstm_matches_a_float64_loop_and_forgets_at_an_episodes_start():
    rng, lstm = np.random.default_rng(0), LSTM(4)
    inputs, start, first = rng.normal(size=(9, 2, 3)), rng.normal(size=(2, 8)), rng.random((9, 2)) < 0.3
    (_, memories), variables = jax.jit(lstm.init_with_output)(KEY, inputs, start, first)
    params, (hidden, cell) = jax.tree.map(np.float64, variables["params"]), np.split(start, 2, 1)
    assert params["bias"].tolist() == [0] * 4 + [2] * 4 + [0] * 8
    for t in range(9):
        hidden, cell = hidden * ~first[t, :, None], cell * ~first[t, :, None]
        i, f, g, o = np.split(inputs[t] @ params["kernel"] + hidden @ params["recurrent_kernel"] + params["bias"], 4, 1)
        cell = special.expit(f) * cell + special.expit(i) * np.tanh(g)
        hidden = special.expit(o) * np.tanh(cell)
        np.testing.assert_allclose(memories[t], np.hstack([hidden, cell]), atol=1e-5)


def test_small_and_large_sets_are_attended_alike():
    """Up to four members take another path. Absent ones make the set large without changing it."""
    attention, members = SetAttention(8), np.random.default_rng(0).normal(size=(5, 7, 8)).astype(np.float32)
    present = np.arange(7) < np.arange(5)[:, None]
    params = jax.tree.map(lambda x: 8 * x, attention.init(jax.random.key(0), members, present))
    small, large = (attention.apply(params, members[:, :size], present[:, :size]) for size in (4, 7))
    np.testing.assert_allclose(small, large, atol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 4, 5])
def test_sets_that_share_a_member_are_attended_as_each_would_be_alone(size):
    rng, attention = np.random.default_rng(size), SetAttention(8)
    first, *others = (rng.normal(size=(2, 3, *shape, 8)).astype(np.float32) for shape in ((), [size - 1], [size - 1]))
    present = (rng.random((2, 3, size)) < 0.7) | (np.arange(size) == 0)
    padding = [(0, 0), (0, 0), (0, 7 - size)]  # It takes each set down the path of large ones.
    sets = [np.pad(np.concatenate([first[:, :, None], each], axis=2), [*padding, (0, 0)]) for each in others]
    params = jax.tree.map(lambda x: 8 * x, attention.init(jax.random.key(0), sets[0], True))
    alone = np.stack([jax.jit(attention.apply)(params, each, np.pad(present, padding)) for each in sets], axis=2)
    shared = jax.jit(lambda: attention.apply(params, first, others, present, method="with_shared_member"))()
    np.testing.assert_allclose(shared, alone, atol=1e-5)
