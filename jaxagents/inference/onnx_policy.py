"""Acting by an ONNX model, ours or ML-Agents', as Unity would."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from jaxagents.errors import JaxAgentsError
from jaxagents.export import entities
from jaxagents.export.check import check_model, open_session, run_session
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.nets.images import as_floats
from jaxagents.specs import ActionSpec, ActionTuple


class OnnxPolicy(TrainedPolicy):
    def __init__(self, path: Path, *, deterministic: bool = False, seed: int = 0) -> None:
        data = path.read_bytes()
        if faults := [flaw.text for flaw in check_model(data) if flaw.fatal]:
            raise JaxAgentsError(f"{path} cannot be played. {' '.join(faults)}")
        self._path = path
        self._session = open_session(data, seed)
        self._prefix = "deterministic_" if deterministic else ""
        self._inputs = {each.name: tuple(each.shape[1:]) for each in self._session.get_inputs()}
        self._scrambles_entities = entities.is_marked(self._session.get_modelmeta().custom_metadata_map)
        self._generator = np.random.default_rng(seed)
        on_zeros = run_session(self._session, self._zeros(1))
        if on_zeros["version_number"] != 3:
            raise JaxAgentsError(f"{path} has the old model version 2. Export it with a later ML-Agents.")
        for name in {"continuous_actions", "discrete_actions"} & set(on_zeros):
            if self._prefix + name not in on_zeros:
                raise JaxAgentsError(f"{path} is too old to have deterministic actions. Leave out --deterministic.")
        size, branches = (
            np.ravel(on_zeros.get(f"{kind}_action_output_shape", [])).astype(int).tolist()
            for kind in ("continuous", "discrete")
        )
        sensors = [shape for name, shape in self._inputs.items() if name.startswith("obs_")]
        memory_size = self._inputs.get("recurrent_in", (0,))[-1]
        super().__init__(str(path), sensors, ActionSpec(sum(size), tuple(branches)), memory_size, deterministic)

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(self._path.read_bytes())

    def restarted(self, *, deterministic: bool, seed: int) -> Self:
        return type(self)(self._path, deterministic=deterministic, seed=seed)

    def _decide(
        self, obs: Sequence[np.ndarray], action_mask: np.ndarray, memory: np.ndarray
    ) -> tuple[ActionTuple, np.ndarray]:
        feed = self._zeros(len(memory))
        for index, values in enumerate(obs):
            scrambled = self._scrambles_entities and values.ndim == 3
            feed[f"obs_{index}"][:] = entities.scramble(values) if scrambled else as_floats(values)
        if "action_masks" in feed:
            feed["action_masks"][:] = ~action_mask
        if "epsilon" in feed:
            feed["epsilon"][:] = self._generator.standard_normal(feed["epsilon"].shape)
        if "recurrent_in" in feed:
            feed["recurrent_in"][:] = memory.reshape(feed["recurrent_in"].shape)
        outputs = run_session(self._session, feed)
        action = ActionTuple(*(outputs.get(f"{self._prefix}{kind}_actions") for kind in ("continuous", "discrete")))
        return action, outputs.get("recurrent_out", memory).reshape(memory.shape)

    def _zeros(self, agents: int) -> dict[str, np.ndarray]:
        return {name: np.zeros((agents, *shape), np.float32) for name, shape in self._inputs.items()}
