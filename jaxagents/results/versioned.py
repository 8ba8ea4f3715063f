"""Reading the small JSON files in `run_logs` that carry a `format_version`."""

from pathlib import Path
from typing import TypeVar

import pydantic

from jaxagents.errors import JaxAgentsError

MAX_BYTES = 64 << 20
Document = TypeVar("Document")


class DamagedFile(JaxAgentsError):
    """A file of a run cannot be understood."""


class _Header(pydantic.BaseModel):
    format_version: int


def read_json(path: Path, kind: type[Document]) -> Document | None:
    """Returns the file as a `kind`, which is anything that pydantic validates, or None if there is no such file."""
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_BYTES:
        raise DamagedFile(f"{path} is larger than {MAX_BYTES >> 20} MiB, so no trainer wrote it. Delete it.")
    try:
        return pydantic.TypeAdapter(kind).validate_json(path.read_bytes())
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        cause = f"{place}: {fault['msg']}" if place else fault["msg"]
        raise DamagedFile(f"{path} is damaged ({cause}). Restore it, or delete it to go on without.") from None


def read_versioned(path: Path, kind: type[Document], newest_version: int) -> Document | None:
    header = read_json(path, _Header)
    if header and header.format_version > newest_version:
        raise JaxAgentsError(f"{path} was written by a newer jaxagents. Upgrade to read it.")
    return read_json(path, kind)
