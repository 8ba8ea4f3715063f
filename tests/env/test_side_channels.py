import struct
import uuid

import pytest

from jaxagents.env import (
    EngineConfig,
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    IncomingMessage,
    OutgoingMessage,
    RawBytesChannel,
    StatsAggregationMethod,
    StatsSideChannel,
    UnityEnvironmentException,
    UnitySideChannelException,
)
from jaxagents.env.unity.side_channel import SideChannels


def record(channel_id, payload):
    return uuid.UUID(str(channel_id)).bytes_le + struct.pack("<i", len(payload)) + payload


def test_the_time_scale_matches_known_bytes_and_is_sent_once():
    channels = SideChannels([engine := EngineConfigurationChannel()])
    engine.set_configuration_parameters(time_scale=20)
    assert channels.pack().hex() == "2c3451e97e4fea11b238784f4387d1f708000000020000000000a041"
    assert channels.pack() == b""


def test_each_engine_setting_is_its_own_record():
    engine = EngineConfigurationChannel()
    engine.set_configuration(EngineConfig.default_config())
    layouts = [("<3i", 0, 80, 80), ("<2i", 1, 1), ("<if", 2, 20), ("<2i", 3, -1), ("<2i", 4, 60)]
    assert engine.message_queue == [struct.pack(*layout) for layout in layouts]
    with pytest.raises(UnitySideChannelException, match="together"):
        engine.set_configuration_parameters(width=3)


def test_parameters_and_samplers():
    channel = EnvironmentParametersChannel()
    channel.set_float_parameter("g", 9)
    channel.set_uniform_sampler_parameters("g", 1, 2, seed=7)
    channel.set_gaussian_sampler_parameters("g", 3, 4, seed=8)
    channel.set_multirangeuniform_sampler_parameters("g", [(1, 2), (5, 6)], seed=9)
    layouts = [("<if", 0, 9), ("<3i2f", 1, 7, 0, 1, 2), ("<3i2f", 1, 8, 1, 3, 4), ("<4i4f", 1, 9, 2, 4, 1, 2, 5, 6)]
    expected = [record("534c891e-810f-11ea-a9d0-822485860400", b"\1\0\0\0g" + struct.pack(*each)) for each in layouts]
    assert SideChannels([channel]).pack() == b"".join(expected)


def test_incoming_records_reach_their_channels_and_unknown_ones_are_skipped(capsys):
    stats, properties, raw = StatsSideChannel(), FloatPropertiesChannel(), RawBytesChannel(uuid.UUID(int=1))
    SideChannels([stats, properties, raw]).unpack(
        record("a1d8f7b7-cec8-50f9-b78b-d3e165a78520", b"\2\0\0\0hp" + struct.pack("<fi", 0.5, 2))
        + 2 * record(uuid.UUID(int=2), b"?")
        + record("60ccf7d0-4f7e-11ea-b238-784f4387d1f7", b"\1\0\0\0x" + struct.pack("<f", 4))
        + record(raw.channel_id, b"abc")
    )
    assert stats.get_and_reset_stats() == {"hp": [(0.5, StatsAggregationMethod.SUM)]}
    assert stats.get_and_reset_stats() == {}
    properties.set_property("y", 1)
    assert (properties.get_property_dict_copy(), properties.get_property("z")) == ({"x": 4, "y": 1}, None)
    assert (raw.get_and_clear_received_messages(), raw.get_and_clear_received_messages()) == ([b"abc"], [])
    assert capsys.readouterr().err.count("Nothing listens") == 1


def test_messages_read_back_and_then_give_defaults():
    values = {"bool": True, "int32": -7, "float32": 0.25, "float32_list": [1.0, 2.5], "string": "hi"}
    outgoing = OutgoingMessage()
    for kind, value in values.items():
        getattr(outgoing, f"write_{kind}")(value)
    incoming = IncomingMessage(outgoing.buffer)
    assert {kind: getattr(incoming, f"read_{kind}")() for kind in values} == values
    assert {kind: getattr(incoming, f"read_{kind}")(default_value=value) for kind, value in values.items()} == values


@pytest.mark.parametrize("data", [b"short", bytes(16) + struct.pack("<i", 99), bytes(16) + struct.pack("<i", -20)])
def test_cut_off_data_is_refused(data):
    with pytest.raises(UnitySideChannelException, match="cut off"):
        SideChannels([]).unpack(data)


@pytest.mark.parametrize("length", [-1, 2**31 - 1])
def test_a_wrong_length_inside_a_message_is_refused(length):
    with pytest.raises(UnitySideChannelException, match="ends inside"):
        IncomingMessage(struct.pack("<if", length, 1)).read_float32_list()


def test_two_channels_cannot_share_an_id():
    with pytest.raises(UnityEnvironmentException, match="Two side channels"):
        SideChannels([StatsSideChannel(), StatsSideChannel()])
