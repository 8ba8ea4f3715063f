"""The message classes of `protocol.proto`, and the protocol's constants.

The classes are built from a compiled descriptor, which unlike generated code loads on every protobuf version, and in
a private pool, so that `mlagents_envs` can be imported beside this package.
"""

import functools
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
API_VERSION = "1.5.0"
EDITOR_PORT, BASE_PORT = 5004, 5005
OK, CLOSING = 200, 400
STEP, RESET, QUIT = 0, 1, 2

_pool = descriptor_pool.DescriptorPool()
_compiled = resources.files(__package__).joinpath("protocol.binpb").read_bytes()
_pool.Add(descriptor_pb2.FileDescriptorSet.FromString(_compiled).file[0])


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"jaxagents.{name}"))


Envelope = message_class("Envelope")
ALL_CAPABILITIES = dict.fromkeys(message_class("Capabilities").DESCRIPTOR.fields_by_name, True)
CLOSE = Envelope(header={"status": CLOSING}).SerializeToString()
