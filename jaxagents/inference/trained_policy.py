"""Acting by an ONNX model, ours or ML-Agents', as Unity would."""

from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from jaxagents.env.base_env import DecisionSteps
from jaxagents.errors import JaxAgentsError
from jaxagents.export import entities
from jaxagents.export.check import check_model, open_session, run_session
from jaxagents.nets.images import as_floats
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.saving import model_of
from jaxagents.specs import ActionTuple, BehaviorSpec


class TrainedPolicy:
    """Plays an `.onnx` file or a checkpoint, and keeps each agent's memory under a key of the caller's choice."""

    def __init__(self, path: Path, *, deterministic: bool = False, seed: int = 0) -> None:
        data = path.read_bytes() if path.suffix.lower() == ".onnx" else model_of(Checkpoint.read(path))
        if faults := [flaw.text for flaw in check_model(data) if flaw.fatal]:
            raise JaxAgentsError(f"{path} cannot be played. {' '.join(faults)}")
        self._path = path
        self._session = open_session(data, seed)
        self._prefix = "deterministic_" if deterministic else ""
        self._inputs = {each.name: tuple(each.shape[1:]) for each in self._session.get_inputs()}
        self._sensors = [shape for name, shape in self._inputs.items() if name.startswith("obs_")]
        self._scrambles_entities = entities.is_marked(self._session.get_modelmeta().custom_metadata_map)
        self._memories: dict[Hashable, np.ndarray] = {}
        self._generator = np.random.default_rng(seed)
        self._on_zeros = run_session(self._session, self._zeros(1))
        if self._on_zeros["version_number"] != 3:
            raise JaxAgentsError(f"{path} has the old model version 2. Export it with a later ML-Agents.")
        for name in {"continuous_actions", "discrete_actions"} & set(self._on_zeros):
            if self._prefix + name not in self._on_zeros:
                raise JaxAgentsError(f"{path} is too old to have deterministic actions. Leave out --deterministic.")

    def misfit(self, name: str, spec: BehaviorSpec) -> str | None:
        """Returns sentences on all the ways in which the model differs from a behavior, or None if it fits."""
        size, branches = (
            np.ravel(self._on_zeros.get(f"{kind}_action_output_shape", [])).astype(int).tolist()
            for kind in ("continuous", "discrete")
        )
        sensors = spec.observation_specs
        pairs = {
            "sensors": (self._sensors, [sensor.shape for sensor in sensors]),
            "continuous actions": (sum(size), spec.action_spec.continuous_size),
            "discrete branches": (tuple(branches), spec.action_spec.discrete_branches),
        }
        differences = [
            f"Its {what}: {its}. The behavior's: {needed}." for what, (its, needed) in pairs.items() if its != needed
        ]
        if not differences:
            return None
        if len(sensors) == len(self._sensors):
            changed = [each.name for each, shape in zip(sensors, self._sensors, strict=True) if each.shape != shape]
            differences += [f"Sensor {sensor!r} has another size." for sensor in changed if sensor]
        return (
            f"{self._path} does not fit behavior {name!r}. {' '.join(differences)} "
            "Use a policy that was trained on this scene."
        )

    def require_fit(self, name: str, spec: BehaviorSpec) -> None:
        if misfit := self.misfit(name, spec):
            raise JaxAgentsError(misfit)

    def act(self, agents: DecisionSteps, keys: Sequence[Hashable] | None = None) -> ActionTuple:
        """Returns actions for `BaseEnv.set_actions`. By default, the `keys` are the agents' ids."""
        if not isinstance(agents, DecisionSteps):
            raise JaxAgentsError("act takes a BaseEnv's DecisionSteps. To play Gymnasium, use jaxagents.evaluate.")
        keys = list(agents) if keys is None else keys
        if (shapes := [obs.shape[1:] for obs in agents.obs]) != self._sensors:
            raise JaxAgentsError(f"{self._path} takes observations of shapes {self._sensors}, but got {shapes}.")
        feed = self._zeros(len(keys))
        for index, obs in enumerate(agents.obs):
            scrambled = self._scrambles_entities and obs.ndim == 3
            feed[f"obs_{index}"][:] = entities.scramble(obs) if scrambled else as_floats(obs)
        if "action_masks" in feed:
            feed["action_masks"][:] = ~np.hstack(agents.action_mask) if agents.action_mask else 1
        if "epsilon" in feed:
            feed["epsilon"][:] = self._generator.standard_normal(feed["epsilon"].shape)
        for row, key in enumerate(keys):
            if key in self._memories:
                feed["recurrent_in"][row] = self._memories[key]
        # Some models fail on an empty batch.
        outputs = run_session(self._session, feed) if keys else {name: x[:0] for name, x in self._on_zeros.items()}
        if "recurrent_in" in feed:
            self._memories.update(zip(keys, outputs["recurrent_out"].reshape(feed["recurrent_in"].shape), strict=True))
        return ActionTuple(*(outputs.get(f"{self._prefix}{kind}_actions") for kind in ("continuous", "discrete")))

    def forget(self, keys: Iterable[Hashable]) -> None:
        """Clears the memories of agents whose episodes have ended."""
        for key in keys:
            self._memories.pop(key, None)

    def _zeros(self, agents: int) -> dict[str, np.ndarray]:
        return {name: np.zeros((agents, *shape), np.float32) for name, shape in self._inputs.items()}
