"""Camera and grid observations, from any package's layout to [channels, height, width]."""

import io
import re
import struct
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from jaxagents.specs import DimensionProperty
from jaxagents.threads import CORES, in_thread

FloatOrder = Literal["auto", "hwc", "chw"]
MAX_IMAGE_VALUES = 1 << 26
_LARGE_PIXELS = 80 * 80
_VALUES_FOR_A_THREAD = 1 << 17
_MOST_THREADS = min(4, CORES)
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# By the end of the header: 8 bits, a kind of colour, and no interlacing.
_PLAIN_MODES = {bytes([8, 2, 0, 0, 0]): "RGB", bytes([8, 6, 0, 0, 0]): "RGBA"}
_CHUNK_HEAD = struct.Struct(">I4s")


class ImageLayout(NamedTuple):
    """What decides how a player lays out its images: its package's version, unless the user knows better."""

    package_version: str = ""
    float_order: FloatOrder = "auto"

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d{1,9}", self.package_version)[:3]))

    def channels_last(self, observation: Any) -> bool:
        """Whether an `Observation` message gives its shape as [H, W, C], as packages before 3.0 do."""
        properties, shape = list(observation.dimension_properties), tuple(observation.shape)
        if DimensionProperty.TRANSLATIONAL_EQUIVARIANCE in properties:
            return properties[0] == DimensionProperty.TRANSLATIONAL_EQUIVARIANCE
        if observation.is_png and shape[:2] != shape[1:]:
            return _png_size(observation.png) == shape[:2]
        return self.version < (3,)

    def floats_channels_last(self, observation: Any) -> bool:
        """Packages 3.0.0 to 4.0.0 declare [C, H, W], but still write their floats in the order H, W, C."""
        if self.float_order != "auto":
            return self.float_order == "hwc"
        return self.channels_last(observation) or self.version <= (4, 0, 0)


def decode_pngs(observations: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Returns uint8 [agents, *shape] from `Observation` messages. Many pixels are shared out among threads."""
    images = np.empty((len(observations), *shape), np.uint8)

    def decode(agents: range) -> None:
        for agent in agents:
            images[agent] = decode_png(observations[agent].png, list(observations[agent].channel_mapping), shape)

    is_large = shape[1] * shape[2] >= _LARGE_PIXELS  # Pillow frees Python's lock only while it inflates.
    threads = max(1, min(_MOST_THREADS, len(images), images.size // _VALUES_FOR_A_THREAD)) if is_large else 1
    others = [in_thread("images", decode, range(first, len(images), threads)) for first in range(1, threads)]
    decode(range(0, len(images), threads))
    for other in others:
        other.result()
    return images


def decode_png(data: bytes, mapping: list[int], shape: tuple[int, ...]) -> np.ndarray:
    """PNG files, back to back, as uint8 of `shape`. Raises `ValueError` if they do not fit it.

    Each file gives three planes. `mapping` names each plane's channel, or -1; planes that share one are averaged.
    """
    channels, files = shape[0], _split(data)
    if len(files) > max(channels, len(mapping)):
        raise ValueError(f"it sent {len(files)} PNG files")
    parts = [_planes(file, shape[1:]) for file in files]
    planes = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not mapping:
        mapping = [0, 0, 0] if channels == 1 else list(range(channels))
    elif len(planes) < len(mapping):  # Before 4.1.0, an empty stacked frame is one black file whatever its depth.
        planes = np.pad(planes, [(len(mapping) - len(planes), 0), (0, 0), (0, 0)])
    if len(planes) < len(mapping) or set(mapping) - {-1} != set(range(channels)):
        raise ValueError(f"its {len(planes)} planes, mapped to {mapping}, do not fill its channels")
    if mapping == list(range(channels)):
        return planes[:channels]
    means = [planes[np.flatnonzero(np.equal(mapping, channel))].mean(axis=0) for channel in range(channels)]
    return np.rint(means).astype(np.uint8)


def encode_png(image: np.ndarray) -> tuple[bytes, list[int]]:
    """uint8 [C, H, W] as Unity sends it: the files and their mapping."""
    spare = -len(image) % 3
    planes, files = np.pad(image, [(0, spare), (0, 0), (0, 0)]), io.BytesIO()
    for start in range(0, len(planes), 3):
        Image.fromarray(np.moveaxis(planes[start : start + 3], 0, -1)).save(files, "PNG", compress_level=1)
    return files.getvalue(), [*range(len(image)), *[-1] * spare]


def _png_size(data: bytes) -> tuple[int, int]:
    """Height and width, from the first file's header."""
    return int.from_bytes(data[20:24]), int.from_bytes(data[16:20])


class _File(NamedTuple):
    data: bytes
    pixels: bytes  # Its compressed rows, from all of their chunks.


def _split(data: bytes) -> list[_File]:
    """Walks the chunks, since the bytes of an end marker can also occur inside compressed pixels."""
    files: list[_File] = []
    start = 0
    while start < len(data) or not files:
        end, kind = start + len(_SIGNATURE), b""
        pixels = []
        while kind != b"IEND":
            if not data.startswith(_SIGNATURE, start) or end + _CHUNK_HEAD.size > len(data):
                raise ValueError("its PNG data is damaged or cut off")
            length, kind = _CHUNK_HEAD.unpack_from(data, end)
            end += _CHUNK_HEAD.size
            if kind == b"IDAT":
                pixels.append(data[end : end + length])
            end += length + 4
        files.append(_File(data[start:end], b"".join(pixels)))
        start = end
    return files


def _planes(file: _File, size: tuple[int, ...]) -> np.ndarray:
    height, width = _png_size(file.data)
    if (height, width) != size:
        raise ValueError(f"it sent an image of {height, width} pixels")
    try:
        if mode := _PLAIN_MODES.get(file.data[24:29]):  # Opening a small image takes longer than decoding it.
            image = Image.frombytes(mode, (width, height), file.pixels, "zip", mode)
        else:
            image = Image.open(io.BytesIO(file.data), formats=["PNG"]).convert("RGB")
        return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1).transpose(2, 0, 1)[:3]
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError(f"its PNG data is damaged ({error})") from None
