"""The bookkeeping that every blocking environment shares."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import jax
import numpy as np

from jaxagents.env.base_env import AgentId, BaseEnv, BehaviorName, DecisionSteps, Steps, TerminalSteps
from jaxagents.env.parameters import Parameters
from jaxagents.errors import UnityActionException, UnityEnvironmentException
from jaxagents.specs import ActionTuple


class SteppedEnv(BaseEnv):
    """Holds the latest steps and the actions set for them; a subclass does the simulating."""

    takes_parameters: ClassVar = False

    def __init__(self) -> None:
        self._steps: Mapping[BehaviorName, Steps] | None = None
        self._actions: dict[BehaviorName, ActionTuple] = {}
        self._closed = False

    @abc.abstractmethod
    def _advance(self, actions: Mapping[BehaviorName, ActionTuple] | None) -> Mapping[BehaviorName, Steps]:
        """Applies an action for every deciding agent, or resets if there are none to apply."""

    def receive_parameters(self, parameters: Parameters) -> None:
        """If it `takes_parameters`: a trainer's environment parameters, which hold from the next step or reset."""

    def offer_seed(self, seed: int) -> None:
        """A run's seed, for an environment that was not seeded when it was made."""

    def reset(self) -> None:
        self._require_open()
        self._take(None)

    def step(self) -> None:
        self._require_open()
        if self._steps is None:
            return self.reset()
        actions = {name: self._action(name) for name, (decisions, _) in self._steps.items() if len(decisions)}
        self._take(actions)

    def close(self) -> None:
        self._require_open()
        self._closed = True

    def __exit__(self, *_: object) -> None:
        if not self._closed:
            self.close()

    def get_steps(self, behavior_name: BehaviorName) -> Steps:
        if behavior_name not in self.behavior_specs:
            known = ", ".join(map(repr, self.behavior_specs)) or "none yet; call reset() first"
            raise UnityActionException(f"There is no behavior {behavior_name!r}. The environment has: {known}.")
        if self._steps and behavior_name in self._steps:
            return self._steps[behavior_name]
        spec = self.behavior_specs[behavior_name]
        return DecisionSteps.empty(spec), TerminalSteps.empty(spec)

    def set_actions(self, behavior_name: BehaviorName, action: ActionTuple) -> None:
        decisions, _ = self.get_steps(behavior_name)
        self.behavior_specs[behavior_name].action_spec.validate_action(action, len(decisions), behavior_name)
        self._actions[behavior_name] = jax.tree.map(np.array, action)

    def set_action_for_agent(self, behavior_name: BehaviorName, agent_id: AgentId, action: ActionTuple) -> None:
        decisions, _ = self.get_steps(behavior_name)
        self.behavior_specs[behavior_name].action_spec.validate_action(action, 1, behavior_name)
        if agent_id not in decisions.agent_id_to_index:
            raise IndexError(f"Agent {agent_id} of {behavior_name!r} is not waiting for a decision.")
        row, actions = decisions.agent_id_to_index[agent_id], self._action(behavior_name)
        actions.continuous[row], actions.discrete[row] = action.continuous[0], action.discrete[0]

    def _take(self, actions: Mapping[BehaviorName, ActionTuple] | None) -> None:
        self._steps, self._actions = self._advance(actions), {}
        for batches in self._steps.values():
            for agents in batches:
                agents.obs = [obs / np.float32(255) if obs.dtype == np.uint8 else obs for obs in agents.obs]

    def _action(self, name: BehaviorName) -> ActionTuple:
        if name not in self._actions:
            self._actions[name] = self.behavior_specs[name].action_spec.empty_action(len(self.get_steps(name)[0]))
        return self._actions[name]

    def _require_open(self) -> None:
        if self._closed:
            raise UnityEnvironmentException("The environment is closed.")
