import io

import numpy as np
import pytest
from PIL import Image

from jaxagents.env import BuiltinEnvironment, UnityEnvironment, UnityObservationException
from jaxagents.env.unity import codec, protocol
from jaxagents.env.unity.images import ImageLayout
from jaxagents.env.unity.player import play
from tests.support import in_background

PLANES = np.random.default_rng(0).integers(256, size=(12, 4, 5), dtype=np.uint8)
CHW, HWC = (1, 2, 2), (2, 2, 1)


def png(*planes):
    file = io.BytesIO()
    Image.fromarray(np.dstack(planes)).save(file, "PNG")
    return file.getvalue()


def files(count):
    return b"".join(png(*PLANES[3 * index : 3 * index + 3]) for index in range(count))


def decoded(version="4.1.0", order="auto", **observation):
    agent, layout = protocol.message_class("Agent")(observations=[observation]), ImageLayout(version, order)
    spec = codec.decode_spec(protocol.message_class("Behavior")(), agent, layout)
    (image,) = codec.decode_steps("A", spec, [agent], layout)[0].obs[0]
    assert (image.shape, image.dtype) == (spec.observation_specs[0].shape, spec.observation_specs[0].stored_dtype)
    return image


@pytest.mark.parametrize(
    ("version", "order", "shape", "properties", "written"),
    [
        ("2.0.1", "auto", (4, 5, 3), HWC, "hwc"),
        ("1.0.8", "auto", (4, 5, 3), (), "hwc"),
        ("3.0.0-exp.1", "auto", (3, 4, 5), CHW, "hwc"),
        ("4.0.0", "auto", (3, 4, 5), CHW, "hwc"),
        ("4.0.0", "chw", (3, 4, 5), CHW, "chw"),
        ("4.0.1", "auto", (3, 4, 5), CHW, "chw"),
        ("4.0.1", "hwc", (3, 4, 5), CHW, "hwc"),
        ("10.0.0", "auto", (3, 4, 5), (), "chw"),
    ],
)
def test_float_images_of_every_package_come_out_channels_first(version, order, shape, properties, written):
    data = np.einsum(f"chw->{written}", PLANES[:3]).astype("<f4").tobytes()
    image = decoded(version, order, shape=shape, dimension_properties=properties, floats={"data": data})
    np.testing.assert_array_equal(image, PLANES[:3])


@pytest.mark.parametrize(
    ("shape", "data", "mapping", "expected"),
    [
        ((3, 4, 5), files(1), [], PLANES[:3]),
        ((4, 5, 3), files(1), [], PLANES[:3]),
        ((1, 4, 5), files(1), [], PLANES[:3].mean(0, keepdims=True)),
        ((5, 4, 5), files(2), [], PLANES[:5]),
        ((2, 4, 5), files(2), [0, 0, 0, 1, 1, 1], PLANES[:6].reshape(2, 3, 4, 5).mean(1)),
        ((8, 4, 5), files(4), [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1], PLANES[[0, 1, 2, 3, 6, 7, 8, 9]]),
        (  # An empty stacked frame of four channels, sent as one black file.
            (8, 4, 5),
            png(*0 * PLANES[:3]) + files(2),
            [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1],
            np.concatenate([0 * PLANES[:4], PLANES[:4]]),
        ),
    ],
    ids=["rgb", "channels-last", "gray", "surplus", "stacked-gray", "stacked-grid", "empty-frame"],
)
def test_png_planes_become_channels(shape, data, mapping, expected):
    np.testing.assert_allclose(decoded(shape=shape, is_png=True, png=data, channel_mapping=mapping), expected, atol=0.5)


@pytest.mark.parametrize(
    ("shape", "data", "words"),
    [
        ((3, 4, 5), files(1)[:-20], "cut off"),
        ((3, 4, 5), b"", "cut off"),
        ((3, 4, 5), files(1)[:45] + bytes(8) + files(1)[53:], "damaged"),
        ((3, 5, 4), files(1), r"image of \(4, 5\) pixels.*make a grid square"),
        ((4, 4, 5), files(1), "do not fill its channels"),
    ],
    ids=["cut", "empty", "flipped", "size", "planes"],
)
def test_a_bad_png_names_its_sensor(shape, data, words):
    with pytest.raises(UnityObservationException, match=f"sensor 'Eye'.*{words}"):
        decoded(shape=shape, dimension_properties=CHW, is_png=True, png=data, name="Eye")


def test_a_script_gets_the_same_floats_over_the_wire_as_directly(port):
    in_background(play, lambda seed, _: BuiltinEnvironment("GridWorld", seed), port)
    with UnityEnvironment(base_port=port, seed=3) as remote, BuiltinEnvironment("GridWorld", 3) as local:
        for env in (remote, local):
            env.reset()
        assert dict(remote.behavior_specs) == dict(local.behavior_specs)
        seen, expected = (env.get_steps("GridWorld?team=0")[0].obs[0] for env in (remote, local))
    assert (seen.dtype, seen.max(), seen[0].sum()) == (np.float32, 1, 3 * 25)
    np.testing.assert_array_equal(seen, expected)
