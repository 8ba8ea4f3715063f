"""Any `BaseEnv` as a source of one player."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxagents.env.base_env import BaseEnv, BehaviorName
from jaxagents.env.source import Lost, Reply, Report, to_stored
from jaxagents.env.stepped import SteppedEnv
from jaxagents.errors import UnityCommunicatorStoppedException, UnityObservationException
from jaxagents.specs import BehaviorSpec


class BaseEnvSource:
    """Steps the environment inside `poll`. The environment's side channels, and closing it, stay with its owner."""

    def __init__(self, env: BaseEnv, seed: int | None = None) -> None:
        self._env = env
        if isinstance(env, SteppedEnv) and seed is not None:
            env.offer_seed(seed)
        self._reply: Reply | None = None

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
            name: tuple(self._stored(name, agents) for agents in self._env.get_steps(name))
            for name in self.behavior_specs
        }
        return [Report(0, {name: batches for name, batches in steps.items() if any(batches)})]

    def _stored(self, name: BehaviorName, agents: Any) -> Any:
        spec = self.behavior_specs[name]
        shapes, needed = [obs.shape for obs in agents.obs], [(len(agents), *s.shape) for s in spec.observation_specs]
        if len(agents) and shapes != needed:
            raise UnityObservationException(
                f"Behavior {name!r} gave observations {shapes}, but its spec says {needed}."
            )
        return dataclasses.replace(agents, obs=list(map(to_stored, spec.observation_specs, agents.obs)))

    def send(self, player: int, reply: Reply) -> None:
        self._reply = reply

    def replace(self, player: int) -> bool:
        return False

    def close(self) -> None:
        pass
