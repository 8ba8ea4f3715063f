"""The bookkeeping that every blocking environment shares."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from jaxagents.env.base_env import AgentId, BaseEnv, BehaviorName, DecisionSteps, Steps, TerminalSteps
from jaxagents.env.parameters import Parameters
from jaxagents.errors import UnityActionException, UnityEnvironmentException
from jaxagents.specs import ActionTuple


class SteppedEnv(BaseEnv):
    """Holds the latest steps and the actions set for them; a subclass does the simulating."""

    takes_parameters: ClassVar = False
    behaviors_can_appear_late: ClassVar = False
    unity_package: str | None = None

    def __init__(self) -> None:
        self._steps: Mapping[BehaviorName, Steps] | None = None
        self._float_steps: dict[BehaviorName, Steps] = {}  # Those that `get_steps` has been asked for.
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
        if behavior_name not in self._float_steps:
            decisions, terminals = self.steps_as_stored(behavior_name)
            self._float_steps[behavior_name] = _with_floats(decisions), _with_floats(terminals)
        return self._float_steps[behavior_name]

    def steps_as_stored(self, behavior_name: BehaviorName) -> Steps:
        """Returns what `get_steps` does, except that compressed images may still be bytes. A trainer keeps them so."""
        if behavior_name in self._float_steps:  # Whoever asked for these may have changed them.
            return self._float_steps[behavior_name]
        if behavior_name not in self.behavior_specs:
            known = ", ".join(map(repr, self.behavior_specs)) or "none yet; call reset() first"
            raise UnityActionException(f"There is no behavior {behavior_name!r}. The environment has: {known}.")
        if self._steps and behavior_name in self._steps:
            return self._steps[behavior_name]
        spec = self.behavior_specs[behavior_name]
        return DecisionSteps.empty(spec), TerminalSteps.empty(spec)

    def set_actions(self, behavior_name: BehaviorName, action: ActionTuple) -> None:
        decisions, _ = self._steps_for_ids(behavior_name)
        self.behavior_specs[behavior_name].action_spec.validate_action(action, len(decisions), behavior_name)
        self._actions[behavior_name] = ActionTuple(np.array(action.continuous), np.array(action.discrete))

    def set_action_for_agent(self, behavior_name: BehaviorName, agent_id: AgentId, action: ActionTuple) -> None:
        decisions, _ = self._steps_for_ids(behavior_name)
        self.behavior_specs[behavior_name].action_spec.validate_action(action, 1, behavior_name)
        if agent_id not in decisions.agent_id_to_index:
            raise IndexError(f"Agent {agent_id} of {behavior_name!r} is not waiting for a decision.")
        row = decisions.agent_id_to_index[agent_id]
        actions = self._action(behavior_name)
        actions.continuous[row] = action.continuous[0]
        actions.discrete[row] = action.discrete[0]

    def _take(self, actions: Mapping[BehaviorName, ActionTuple] | None) -> None:
        self._steps = self._advance(actions)
        self._float_steps = {}
        self._actions = {}

    @property
    def get_steps_is_overridden(self) -> bool:
        """Whether a subclass changes what `get_steps` returns, so that `steps_as_stored` cannot stand in for it."""
        return getattr(self.get_steps, "__func__", None) is not SteppedEnv.get_steps

    def _steps_for_ids(self, name: BehaviorName) -> Steps:
        return self.get_steps(name) if self.get_steps_is_overridden else self.steps_as_stored(name)

    def _action(self, name: BehaviorName) -> ActionTuple:
        if name not in self._actions:
            self._actions[name] = self.behavior_specs[name].action_spec.empty_action(len(self._steps_for_ids(name)[0]))
        return self._actions[name]

    def _require_open(self) -> None:
        if self._closed:
            raise UnityEnvironmentException("The environment is closed.")


def _with_floats(agents: Any) -> Any:
    obs = [values / np.float32(255) if values.dtype == np.uint8 else values for values in agents.obs]
    return dataclasses.replace(agents, obs=obs)
