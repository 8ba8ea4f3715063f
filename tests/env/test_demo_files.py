"""Reading and writing `.demo` files, and whatever bytes may stand in their place or in a player's message."""

import contextlib
import json
import subprocess
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from google.protobuf.message import DecodeError

from jaxagents import ActionSpec, ActionTuple, BehaviorSpec, JaxAgentsError
from jaxagents.env.unity import codec, demo_reader, protocol
from jaxagents.env.unity.agents import behavior_message
from jaxagents.env.unity.demo_reader import demo_files, read_demo
from jaxagents.env.unity.demo_writer import _records
from jaxagents.env.unity.images import ImageLayout
from tests.support import EVERY_SENSOR, random_recording, save_demo, vector_spec

SMALL = vector_spec([2], 1, (3,))


def test_real_recordings_hold_what_ml_agents_reads_from_each_record(corpus):
    everything = json.loads((corpus / "demos" / "expected.json").read_text())
    with pytest.raises(JaxAgentsError, match="2019 or earlier"):
        read_demo(corpus / "demos" / "format_2019.demo")
    del everything["format_2019.demo"]
    assert len(everything) == 11
    for name, expected in everything.items():
        recording = read_demo(corpus / "demos" / name)
        sensors = recording.spec.observation_specs
        found = {
            "pairs": len(recording.ended),
            "episodes_done": recording.ended.sum(),
            "episodes_interrupted": recording.interrupted.sum(),
            "masked_entries": recording.action_mask.sum(),
            "compressed": [sensor.compressed for sensor in sensors],
            "observation_names": [sensor.name for sensor in sensors],
            "dimension_properties": [list(sensor.dimension_property) for sensor in sensors],
        }
        assert found == {key: expected[key] for key in found}
        assert recording.spec.action_spec == ActionSpec(**expected["action_spec"])
        shapes = expected.get("decoded_shapes", [[3, 84, 84], [0]])  # ML-Agents fails on the one with channels last.
        assert [list(sensor.shape) for sensor in sensors] == shapes
        sums = [obs.sum(dtype=float) / (255 if obs.dtype == np.uint8 else 1) for obs in recording.obs]
        wanted = expected.get("observation_sums") or expected["observation_sums_ignoring_layout"]
        np.testing.assert_allclose(sums, wanted, rtol=1e-7)
        np.testing.assert_allclose(recording.reward.sum(dtype=float), expected["reward_sum"])
        actions = recording.action.continuous.sum(dtype=float) + recording.action.discrete.sum()
        np.testing.assert_allclose(actions, sum(expected["action_sums"].values()))


def test_a_real_grid_is_not_scrambled_and_its_order_is_said_to_be_a_guess(corpus, capsys):
    path = corpus / "demos" / "masks_multibranch_grid_chw.demo"
    for order, warned in (("auto", True), ("hwc", False)):
        assert read_demo(path, order).obs[2].sum(axis=(0, 2, 3)).tolist() == [30, 82, 30, 21966]
        assert ("--float-image-order" in capsys.readouterr().err) == warned
    assert read_demo(path, "chw").obs[2][:, 3].sum() < 6000


@pytest.mark.parametrize(("name", "transitions"), [("test", 2122), ("3dball", 548)])
def test_each_observation_is_paired_with_the_action_that_turned_the_plate(corpus, name, transitions):
    """The second file was converted from an older format, which pairs differently."""
    recording = read_demo(corpus / "demos" / f"continuous_deprecated_{name}.demo")
    origins, tilt = recording.origins, recording.obs[0][:, 0]
    assert len(origins) == recording.episodes[1].sum() == transitions
    assert np.corrcoef(tilt[origins + 1] - tilt[origins], recording.action.continuous[origins + 1, 0])[0, 1] > 0.99


def test_in_a_converted_file_the_record_that_ends_an_episode_begins_the_next(corpus):
    recording = read_demo(corpus / "demos" / "discrete_deprecated_basic.demo")
    heads, lengths = recording.episodes
    assert (recording.obs[0][heads].argmax(1) == 10).all() and lengths.tolist() == [7] * 10 + [2]
    np.testing.assert_allclose(recording.returns, [0.93] * 10, rtol=1e-6)


def test_many_records_without_actions_are_not_given_room_for_them():
    recording = random_recording(vector_spec([1]), [3000])._replace(spec=vector_spec([1], 60_000))
    with pytest.raises(JaxAgentsError, match="holds no actions"):
        read_demo(save_demo(recording))


@pytest.mark.parametrize("spec", [EVERY_SENSOR, vector_spec([4, 0], 3), vector_spec([1], 0, (300,))])
def test_what_is_written_is_read_back(spec, capsys):
    written = random_recording(spec, [3, 0, 5, 2])._replace(behavior="Ünïcödé and a very long name?team=3")
    read = read_demo(save_demo(written))
    assert read[:2] == written[:2] and not capsys.readouterr().err
    np.testing.assert_equal(jax.tree.leaves(read[2:]), jax.tree.leaves(written[2:]))
    np.testing.assert_equal(read.episodes, ([0, 5, 11], [3, 5, 2]))
    total = written.reward + written.group_reward
    np.testing.assert_allclose(read.returns, [total[1:4].sum(), total[6:11].sum()], rtol=1e-6)


@pytest.mark.slow
def test_ml_agents_reads_a_file_that_we_wrote(peer):
    recording = random_recording(EVERY_SENSOR, [3, 5, 2])
    program = """if True:
        import json, numpy as np
        from mlagents.trainers.demo_loader import demo_to_buffer
        spec, buffer = demo_to_buffer("a.demo", 1)
        print(json.dumps({str(getattr(k, "value", None) or k[1]): np.array(v).tolist() for k, v in buffer.items()}))
    """
    save_demo(recording)
    output = subprocess.run([peer / "python", "-c", program], capture_output=True, text=True, check=True).stdout
    theirs = json.loads(output.splitlines()[-1])
    for index, obs in enumerate(recording.obs):
        np.testing.assert_allclose(theirs[str(index)], obs[:-1] / (255 if obs.dtype == np.uint8 else 1), atol=1e-6)
    np.testing.assert_array_equal(theirs["continuous_action"], recording.action.continuous[:-1])
    np.testing.assert_array_equal(theirs["discrete_action"], recording.action.discrete[:-1])
    np.testing.assert_array_equal(theirs["environment_rewards"], recording.reward[1:])
    np.testing.assert_array_equal(theirs["done"], recording.ended[1:])


def never_closed(data):
    return b"\x05\x08\x01\x12\x01A".ljust(33, b"\0") + data[33:]


@pytest.mark.parametrize(("cut", "tail", "records"), [(0, 0, 7), (5, 0, 6), (0, 99, 7)])
def test_a_recording_that_was_never_closed_gives_its_whole_steps(cut, tail, records, capsys):
    data = never_closed(save_demo(random_recording(SMALL, [2, 3])).read_bytes())
    Path("a.demo").write_bytes(data[: len(data) - cut] + bytes(tail))
    assert len(read_demo(Path("a.demo")).ended) == records and "never closed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-5], "cut off after 6 of its 7 records"),
        (lambda data: data[:40], "not a Unity demonstration"),
        (lambda data: b"", "not a Unity demonstration"),
        (lambda data: b"behaviors:\n  A: {}\n" * 9, "not a Unity demonstration"),
        (lambda data: b"\x89PNG\r\n\x1a\n" + data, "not a Unity demonstration"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: bytes(1 << 24), "holds no steps"),
        (lambda data: never_closed(data)[: 34 + data[33]], "holds no steps"),
    ],
)
def test_a_cut_off_or_foreign_file_gets_its_cause(change, words):
    path = save_demo(random_recording(SMALL, [2, 3]))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(JaxAgentsError, match=f"^a.demo .*{words}"):
        read_demo(path)


def test_impossible_values_are_named():
    recording = random_recording(SMALL, [2])
    for changes, words in (
        ({"action": ActionTuple([[0], [np.nan], [0]], [[0]] * 3)}, "action that is NaN"),
        ({"obs": (np.full((3, 2), np.inf),)}, r"sensor 0 \(sensor0\) holds NaN or infinity"),
    ):
        with pytest.raises(JaxAgentsError, match=words):
            read_demo(save_demo(recording._replace(**changes)))


def test_sizes_past_the_limit_are_refused_before_they_are_unpacked(monkeypatch):
    recording = random_recording(BehaviorSpec(EVERY_SENSOR.observation_specs[1:2], ActionSpec(1, (9000,))), [9])
    size = save_demo(recording._replace(action_mask=np.zeros((10, 0), bool))).stat().st_size
    for limit, words in ((size - 1, "is larger than"), (size, "would unpack to")):
        monkeypatch.setattr(demo_reader, "MOST_BYTES", limit)
        with pytest.raises(JaxAgentsError, match=words):
            read_demo(Path("a.demo"))


def test_the_actions_of_actuator_components_are_wider_than_the_declared_ones():
    recording = random_recording(vector_spec([2], 3, (4, 2)), [60])
    read = read_demo(save_demo(recording._replace(spec=SMALL)))
    assert read.spec == recording.spec and not read.branches_known


def test_a_folder_gives_its_own_recordings_in_order():
    for name in ("b.demo", "a.DEMO", "a.demo.meta", "._a.demo", "inner/c.demo"):
        save_demo(random_recording(SMALL, [1]), name)
    assert demo_files(Path()) == [Path("a.DEMO"), Path("b.demo")]
    Path("empty").mkdir()
    for path, words in (("empty", "holds no .demo file"), ("c.demo", "no demonstration at c.demo")):
        with pytest.raises(JaxAgentsError, match=words):
            demo_files(Path(path))


def mutations(data, count):
    """Cut, flipped, and with huge numbers in place of small ones."""
    rng = np.random.default_rng(0)
    for index in range(count):
        changed, at = bytearray(data), int(len(data) * rng.random() ** 2)
        match index % 4:
            case 0:
                del changed[at:]
            case 1:
                changed[at] ^= 1 << rng.integers(8)
            case 2:
                changed[at : at + 5] = b"\xff\xff\xff\xff\x07"
            case 3:
                changed[at : at + 1] = b"\xff" * rng.integers(1, 10) + b"\x01"
        yield bytes(changed)


def refusals(read, data, count):
    refused = 0
    tracemalloc.start()
    try:
        for changed in mutations(data, count):
            refused += 1
            with contextlib.suppress(JaxAgentsError):
                read(changed)
                refused -= 1
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    return refused


@pytest.mark.parametrize("unclosed", [False, True])
def test_no_damage_to_a_file_escapes_as_a_traceback_or_a_large_allocation(unclosed):
    def read(data):
        Path("a.demo").write_bytes(data)
        read_demo(Path("a.demo")).describe()

    data = save_demo(random_recording(EVERY_SENSOR, [1, 1])).read_bytes()
    assert 500 < refusals(read, never_closed(data) if unclosed else data, 2000) < 2000


def test_no_damage_to_a_players_message_does_either():
    def read(data):
        try:
            message = protocol.Envelope.FromString(data).from_player
        except DecodeError:
            raise JaxAgentsError from None
        for behavior, agents in zip(message.hello.behaviors, message.report.agents.values(), strict=False):
            if agents.entries:
                spec = codec.decode_spec(behavior, agents.entries[0], ImageLayout("4.1.0"))
                codec.decode_steps("A", spec, agents.entries, ImageLayout("4.1.0"))

    entries = [record.agent for record in _records(random_recording(EVERY_SENSOR, [1], finished=True))]
    fields = {
        "hello": {"behaviors": [behavior_message("A", EVERY_SENSOR)]},
        "report": {"agents": {"A": {"entries": entries}}},
    }
    assert 1000 < refusals(read, protocol.Envelope(from_player=fields).SerializeToString(), 4000) < 4000


@pytest.mark.parametrize("shape", [[2**31 - 1] * 3, [0, 2**31 - 1, 2**31 - 1, 2**31 - 1], [1] * 70, [-1]])
def test_a_message_that_declares_an_impossible_sensor_is_refused(shape):
    agent = protocol.message_class("Agent")(observations=[{"shape": shape, "name": "Eye"}])
    with pytest.raises(JaxAgentsError, match="Sensor 'Eye'"):
        codec.decode_spec(behavior_message("A", SMALL), agent, ImageLayout())
