"""A replay of whole pieces whose rows lie in a store, and its file."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

from jaxagents.errors import JaxAgentsError
from jaxagents.run.folder import atomically
from jaxagents.run.store import Pieces, Store

FORMAT_VERSION = 1
_KEPT_SHARE = 0.8  # Evicting a fifth at a time, as ML-Agents does, also makes sweeping the store rare.


class Replay:
    """Holds about `size` rows, padding included."""

    def __init__(self, store: Store, size: int, piece_length: int) -> None:
        self._store, self._most = store, max(1, size // piece_length)
        self._all, self._count = Pieces(np.zeros((0, piece_length), np.int64), np.zeros((0, piece_length), bool)), 0

    @property
    def pieces(self) -> Pieces:
        """Oldest first."""
        return Pieces(*(part[: self._count] for part in self._all))

    def add(self, new: Pieces) -> bool:
        """Whether that evicted old pieces."""
        count = self._count + len(new.rows)
        if count > len(self._all.rows):
            self._all = Pieces(*(np.resize(part, (2 * count, part.shape[1])) for part in self._all))
        kept = max(1, int(_KEPT_SHARE * self._most)) if count > self._most else count
        for part, values in zip(self._all, new, strict=True):
            part[self._count : count] = values
            if kept < count:
                part[:kept] = part[count - kept : count]
        self._count = kept
        return kept < count

    def rows_in_use(self) -> np.ndarray:
        rows = self.pieces.rows
        return np.union1d(rows, self._store.rows["next"][rows[:, -1]])

    def saving(self, path: Path) -> Callable[[], None]:
        """Copies it as it is now. The result writes that."""
        used, (rows, valid) = self.rows_in_use(), self.pieces
        arrays = {name: self._store.rows[name][used] for name in self._store.rows.names}
        arrays |= {
            "next": np.searchsorted(used, arrays["next"]),
            "pieces": np.searchsorted(used, rows),
            "valid": valid.copy(),
        }
        return functools.partial(_write, arrays, path)

    def load(self, path: Path) -> None:
        """Adds what `saving` wrote. Raises if it is damaged, or was collected with other specs or sequences."""
        table = self._store.rows
        try:
            with safetensors.safe_open(path, "numpy") as file:
                if int(file.metadata()["format_version"]) > FORMAT_VERSION:
                    raise ValueError("a newer jaxagents wrote it")
                pieces, valid, following = map(file.get_tensor, ("pieces", "valid", "next"))
                if pieces.shape[1:] != self._all.rows.shape[1:]:
                    raise ValueError(f"its sequence_length is {pieces.shape[1]}, and the config's differs")
                rows = table.allocate(len(following))
                for name in table.names:
                    values = file.get_tensor(name)
                    if (values.shape[1:], values.dtype) != (table[name].shape[1:], table[name].dtype):
                        raise ValueError(f"its column {name} has another shape or type")
                    table[name][rows] = values
            table["next"][rows] = rows.take(following, mode="clip")  # A last observation points nowhere.
            self.add(Pieces(rows[pieces], valid))
        except (safetensors.SafetensorError, KeyError, IndexError, TypeError, ValueError) as error:
            raise JaxAgentsError(f"Cannot load the replay {path}: {error}. Move it away to resume without.") from None


def _write(arrays: dict[str, np.ndarray], path: Path) -> None:
    with atomically(path) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, {"format_version": str(FORMAT_VERSION)})
        except safetensors.SafetensorError as error:
            raise OSError(None, str(error)) from None
