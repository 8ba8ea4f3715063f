"""From `.demo` files to the batches that cloning and GAIL learn from."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from jaxagents.algos.algorithm import CLONING
from jaxagents.algos.batch import Batch, Decision, Outcomes
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.data.store import Sequences, Store
from jaxagents.env.recording import Recording
from jaxagents.env.source import to_stored
from jaxagents.env.unity.demo_reader import read_recordings
from jaxagents.env.unity.images import FloatOrder
from jaxagents.errors import DemonstrationError
from jaxagents.log import logger
from jaxagents.specs import ActionTuple, BehaviorSpec


def require_alike(recordings: Mapping[Path, Recording]) -> None:
    (first, standard), *others = recordings.items()
    for path, recording in others:
        if misfit := _misfit(recording, standard.spec):
            raise DemonstrationError(f"{path} does not fit the behavior of {first}: {misfit}. Move one of them away.")


def load_demonstrations(
    name: str, spec: BehaviorSpec, settings: BehaviorSettings, float_order: FloatOrder
) -> dict[str, Batch]:
    paths = {signal or CLONING: path for signal, path in settings.demo_paths.items()}
    memory = settings.network_settings.memory
    sequences = (memory.sequence_length, memory.memory_size) if memory else (1, 0)
    read = functools.cache(read_recordings)  # Cloning and GAIL often share their files, and then all of this.

    @functools.cache
    def episodes(path: Path, reads_actions: bool) -> RecordedEpisodes:
        return RecordedEpisodes(name, spec, read(path, float_order), reads_actions=reads_actions)

    @functools.cache
    def batch(path: Path, reads_actions: bool, shape: tuple[int, int]) -> Batch:
        return episodes(path, reads_actions).batch(*shape)

    batches = {}
    for user, path in paths.items():
        reads_actions = getattr(settings.reward_signals.get(user), "use_actions", True)
        batches[user] = batch(path, reads_actions, sequences if user == CLONING else (1, 0))
    return batches


class RecordedEpisodes:
    """Recordings in one store, fitted to a behavior. No row leads from one episode or file to another.

    A step whose choice its branch does not have is left out, but only for a user that `reads_actions`.
    """

    def __init__(
        self, name: str, spec: BehaviorSpec, recordings: Mapping[Path, Recording], *, reads_actions: bool = True
    ) -> None:
        self._reads_actions = reads_actions
        self._store = Store(spec)
        episodes = []
        self._left_out: list[int] = []
        self._store.rows.reserve(sum(len(recording.ended) for recording in recordings.values()))
        for path, recording in recordings.items():
            if misfit := _misfit(recording, spec):
                raise DemonstrationError(
                    f"{path} does not fit behavior {name!r}: {misfit}. Record it again with the agent as it is now."
                )
            episodes.append(self._add(path, recording, spec))
        self._heads, self.lengths = map(np.concatenate, zip(*episodes, strict=True))
        source = ", ".join(map(str, recordings)) if len(recordings) < 3 else f"{len(recordings)} files"
        if not len(self.lengths):
            raise DemonstrationError(f"There is no whole, valid step in {source}. Record again, and for longer.")
        logger.info(f"Loaded {source}. Steps: {self.lengths.sum()}. Episodes: {len(self.lengths)}.")

    def batch(self, sequence_length: int, memory_size: int, episodes: np.ndarray | slice = slice(None)) -> Batch:
        """Returns a batch [L, S] on the device. Each sequence starts from a blank memory, and has no `next_obs`."""
        rows, valid = self._store.cut(self._heads[episodes], self.lengths[episodes], sequence_length)
        valid &= ~np.isin(rows, self._left_out)
        sequences = Sequences(rows[valid.any(axis=1)], valid[valid.any(axis=1)])
        batch = self._store.gather(sequences, np.arange(len(sequences.rows)), outcomes=False)
        names = "reward", "group_reward", "terminated", "truncated"
        outcomes = Outcomes((), *(self._store.rows[name][sequences.rows.T] for name in names))
        if memory_size:
            memory = np.zeros((len(sequences.rows), memory_size), np.float32)
            batch = batch.replace(memory=memory, first=np.zeros_like(batch.valid))
        return jax.device_put(batch.replace(outcomes=outcomes))

    def _add(self, path: Path, recording: Recording, spec: BehaviorSpec) -> tuple[np.ndarray, np.ndarray]:
        rows = self._store.add(_observations(recording, spec))
        origins = recording.origins
        after = origins + 1
        branches = spec.action_spec.discrete_branches
        continuous = recording.action.continuous[after]
        impossible = recording.impossible(branches)[after]
        left_out = impossible & self._reads_actions
        for flaw in recording.flaws(branches) if self._reads_actions else ():
            logger.warning(f"{path}: {flaw}")
        self._left_out += rows[origins[left_out]].tolist()
        action = ActionTuple(np.clip(continuous, -1, 1), recording.action.discrete[after] * ~impossible[:, None])
        fits = recording.action_mask.shape[1] == sum(branches)
        action_mask = recording.action_mask[origins] if fits else np.zeros((), bool)
        self._store.set_action(rows[origins], action_mask, Decision(action, action, np.zeros(()), np.zeros(())))
        self._store.set_outcome(
            rows[origins],
            rows[after],
            reward=recording.reward[after],
            group_reward=recording.group_reward[after],
            terminated=(recording.ended & ~recording.interrupted)[after],
            truncated=recording.interrupted[after],
        )
        heads, lengths = recording.episodes
        usable = np.add.reduceat(~left_out, np.cumsum(lengths) - lengths) if len(heads) else lengths
        return rows[heads][usable > 0], lengths[usable > 0]


def _observations(recording: Recording, spec: BehaviorSpec) -> Sequence[np.ndarray]:
    """Returns them as the behavior stores them. Either side may compress an image, or list an empty sensor."""
    recorded = (values for values in recording.obs if values.size)
    obs = []
    for sensor in spec.observation_specs:
        values = next(recorded) if all(sensor.shape) else np.zeros((len(recording.ended), *sensor.shape), np.float32)
        if values.dtype != sensor.stored_dtype:
            values = to_stored(sensor, values) if sensor.compressed else values / np.float32(255)
        obs.append(values)
    return obs


def _misfit(recording: Recording, spec: BehaviorSpec) -> str | None:
    sensors = ([sensor for sensor in each.observation_specs if all(sensor.shape)] for each in (recording.spec, spec))
    for index, pair in enumerate(itertools.zip_longest(*sensors)):
        if not all(pair) or pair[0].shape != pair[1].shape:
            old, new = (f"{each.name or 'unnamed'} of shape {each.shape}" if each else "missing" for each in pair)
            return f"sensor {index} is {old} in the recording, and {new} in the behavior"
    recorded = recording.spec.action_spec
    needed = spec.action_spec
    if recorded.continuous_size != needed.continuous_size:
        return f"it has {recorded.continuous_size} continuous actions, and the behavior {needed.continuous_size}"
    seen = recorded.discrete_branches
    branches = needed.discrete_branches
    fits = np.equal if recording.branches_known else np.less_equal
    if len(seen) != len(branches) or not fits(seen, branches).all():
        return f"its discrete branches are {seen}, and the behavior's {branches}"
    return None
