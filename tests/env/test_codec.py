import struct

import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from jaxagents.env import ActionTuple, UnityObservationException
from jaxagents.env.source import Reply, split_team
from jaxagents.env.unity import codec, protocol
from jaxagents.env.unity.images import ImageLayout
from tests.support import ROOT, vector_spec

LAYOUT = ImageLayout("4.0.0")
Agent = protocol.message_class("Agent")


def agent(values=(0.0, 0.0), **fields):
    return Agent(observations=[{"floats": {"data": struct.pack(f"<{len(values)}f", *values)}}], **fields)


def test_the_compiled_descriptor_matches_the_proto_file(tmp_path):
    folder = ROOT / "jaxagents" / "env" / "unity"
    assert protoc.main(["protoc", f"-I{folder}", f"-o{tmp_path / 'fresh'}", "protocol.proto"]) == 0
    fresh, shipped = (path.read_bytes() for path in (tmp_path / "fresh", folder / "protocol.binpb"))
    assert descriptor_pb2.FileDescriptorSet.FromString(fresh) == descriptor_pb2.FileDescriptorSet.FromString(shipped)


def test_replies_match_known_bytes():
    assert codec.encode_reply(Reply({})).hex(" ") == "0a 03 08 c8 01 1a 02 0a 00"
    assert codec.encode_reply(Reply({}, reset=True)).hex(" ") == "0a 03 08 c8 01 1a 04 0a 02 20 01"
    assert protocol.CLOSE.hex(" ") == "0a 03 08 90 03"


def test_an_action_has_its_field_numbers_and_old_players_get_the_deprecated_one():
    reply = Reply({"A": ActionTuple(np.array([[1.0]]), np.array([[0, 300]]))})
    current = b"\x32\x04" + struct.pack("<f", 1) + b"\x3a\x03\x00\xac\x02"
    assert codec.encode_reply(reply).endswith(b"\x0a\x0b" + current)
    assert codec.encode_reply(reply, deprecated_actions=True).endswith(
        b"\x0a\x0c" + struct.pack("<3f", 1, 0, 300) + current
    )


def test_entries_split_into_decisions_and_terminals_in_order():
    entries = [
        agent((1, 2), id=5, done=True, interrupted=True, reward=-1),
        agent((3, 4), id=5, action_mask=bytes([0, 1, 0, 1, 0]), group_id=2, group_reward=0.5),
        agent((5, 6), id=0, reward=2),
        agent((7, 8), id=3, action_mask=b"\x01"),
    ]
    decisions, terminals = codec.decode_steps("A", vector_spec([2], branches=(3, 2)), entries, LAYOUT)
    assert (list(decisions), list(terminals)) == ([5, 0, 3], [5])
    assert decisions.obs[0].tolist() == [[3, 4], [5, 6], [7, 8]]
    assert [branch.tolist() for branch in decisions[5].action_mask] == [[False, True, False], [True, False]]
    assert not any(branch[1:].any() for branch in decisions.action_mask)
    assert (decisions[5].group_id, decisions[5].group_reward, decisions[0].reward) == (2, 0.5, 2)
    assert (terminals[5].interrupted, terminals[5].reward, terminals[5].obs[0].tolist()) == (True, -1, [1, 2])
    assert 9 not in decisions


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (agent((1, 2, 3)), r"has shape \(2,\), but an agent sent 3 values"),
        (Agent(), "began with 1 sensors"),
    ],
)
def test_bad_entries_are_named(entry, message):
    with pytest.raises(UnityObservationException, match=message):
        codec.decode_steps("A", vector_spec([2], 1), [agent(), entry], LAYOUT)


def test_team_suffixes():
    names = ["My Agent?team=12", "Plain", "Why?", "A?team=-1"]
    assert list(map(split_team, names)) == [("My Agent", 12), ("Plain", 0), ("Why?", 0), ("A", -1)]
