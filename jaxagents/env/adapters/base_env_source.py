"""Any `BaseEnv` as a source of one player."""

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxagents.env.base_env import BaseEnv, BehaviorName
from jaxagents.env.source import Lost, Reply, Report, to_stored
from jaxagents.env.stepped import SteppedEnv
from jaxagents.errors import UnityCommunicatorStoppedException, UnityObservationException
from jaxagents.specs import BehaviorSpec, ObservationSpec


class BaseEnvSource:
    """Steps the environment inside `poll`. The environment's side channels, and closing it, stay with its owner."""

    def __init__(self, env: BaseEnv, seed: int | None = None) -> None:
        self._env = env
        if isinstance(env, SteppedEnv) and seed is not None:
            env.offer_seed(seed)
        self._gives_bytes = isinstance(env, SteppedEnv) and not env.get_steps_is_overridden
        self._get_steps = env.steps_as_stored if isinstance(env, SteppedEnv) and self._gives_bytes else env.get_steps
        self._reply: Reply | None = None
        self.behaviors_can_appear_late = env.behaviors_can_appear_late if isinstance(env, SteppedEnv) else True
        self.unity_package = env.unity_package if isinstance(env, SteppedEnv) else None

    @property
    def behavior_specs(self) -> Mapping[BehaviorName, BehaviorSpec]:
        return self._env.behavior_specs

    def poll(self, timeout: float) -> list[Report | Lost]:
        if self._reply is None:
            return [Report(0, {}, fresh=True)]
        if self._reply.parameters and isinstance(self._env, SteppedEnv):
            self._env.receive_parameters(self._reply.parameters)
        for name, action in self._reply.actions.items():
            self._env.set_actions(name, action)
        try:
            self._env.reset() if self._reply.reset else self._env.step()
        except UnityCommunicatorStoppedException as error:
            return [Lost(0, error)]
        steps = {
            name: tuple(self._stored(name, agents) for agents in self._get_steps(name)) for name in self.behavior_specs
        }
        return [Report(0, {name: batches for name, batches in steps.items() if any(batches)})]

    def _stored(self, name: BehaviorName, agents: Any) -> Any:
        if not len(agents):
            return agents
        spec = self.behavior_specs[name]
        shapes = [obs.shape for obs in agents.obs]
        needed = [(len(agents), *s.shape) for s in spec.observation_specs]
        if shapes != needed:
            raise UnityObservationException(
                f"Behavior {name!r} gave observations {shapes}, but its spec says {needed}."
            )
        obs = list(map(self._stored_values, spec.observation_specs, agents.obs))
        return agents if all(map(operator.is_, obs, agents.obs)) else dataclasses.replace(agents, obs=obs)

    def _stored_values(self, sensor: ObservationSpec, values: np.ndarray) -> np.ndarray:
        if self._gives_bytes and values.dtype == np.uint8:
            return values if sensor.compressed else values / np.float32(255)
        return to_stored(sensor, values)

    def send(self, player: int, reply: Reply) -> None:
        self._reply = reply

    def replace(self, player: int) -> bool:
        return False

    def close(self) -> None:
        pass
