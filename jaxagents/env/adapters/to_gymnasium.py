"""One agent of a `BaseEnv` as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from jaxagents.env.adapters.exposed import Actions, Observations, only_behavior, to_bytes
from jaxagents.env.adapters.relaunch import EnvOrMaker, Relaunchable
from jaxagents.env.base_env import DecisionStep, TerminalStep
from jaxagents.errors import UnityEnvironmentException
from jaxagents.log import logger


class UnityToGymWrapper(gymnasium.Env[Any, Any]):
    """Plays the first agent that decides. Closing it closes the environment.

    Args:
        unity_env: A `BaseEnv`, which is declared nondeterministic, or a function from a seed to one.
        uint8_visual: Gives images from 0 to 255.
        flatten_branched: Makes one Discrete of all branches.
        allow_multiple_obs: Gives a tuple of all observations.
        action_space_seed: Seeds the action space's `sample`.
        render_mode: With `rgb_array`, `render` gives the first image.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        unity_env: EnvOrMaker,
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
        action_space_seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._held, self.render_mode = Relaunchable(unity_env), render_mode
        with self._held.closed_on_failure():
            self._describe(uint8_visual, flatten_branched, allow_multiple_obs)
        self.action_space.seed(action_space_seed)
        self._latest: DecisionStep | TerminalStep | None = None

    def _describe(self, uint8_visual: bool, flatten_branched: bool, allow_multiple_obs: bool) -> None:
        self.name = only_behavior(self._held.env)
        spec, agents = self._held.env.behavior_specs[self.name], len(self._held.env.get_steps(self.name)[0])
        self._images = [i for i, sensor in enumerate(spec.observation_specs) if len(sensor.shape) == 3]
        if not self._images:
            self.metadata = {"render_modes": []}
        if self.render_mode not in (None, *self.metadata["render_modes"]):
            raise UnityEnvironmentException(
                f"render_mode is {self.render_mode!r}, but can only be rgb_array, with an image."
            )
        if agents > 1:
            logger.warning(
                f"Of {self.name}'s {agents} agents, one is played and the others idle. UnityVectorEnv plays all."
            )
        self._observe = Observations(self.name, spec, uint8_visual, allow_multiple_obs)
        self._act = Actions(spec.action_spec, flatten_branched)
        self.observation_space, self.action_space = self._observe.space, self._act.space
        self.spec = None if self._held.seedable else EnvSpec("Unity", nondeterministic=True)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._held.seed(seed)
        decisions, _ = self._held.env.get_steps(only_behavior(self._held.env))
        self._latest = agent = decisions[min(decisions)]
        return self._observe(agent), self._act.info(agent)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not isinstance(self._latest, DecisionStep):
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset() first.")
        env, agent_id, agent = self._held.env, self._latest.agent_id, None
        env.set_action_for_agent(self.name, agent_id, self._act(action))
        while agent is None:
            env.step()
            decisions, terminals = env.get_steps(self.name)
            agent = terminals.get(agent_id) or decisions.get(agent_id)
        self._latest, ended = agent, isinstance(agent, TerminalStep)
        truncated = isinstance(agent, TerminalStep) and bool(agent.interrupted)
        return self._observe(agent), float(agent.reward), ended and not truncated, truncated, self._act.info(agent)

    def render(self) -> Any:
        if self.render_mode and self._latest:
            image = self._latest.obs[self._images[0]]
            return to_bytes(np.moveaxis(image[-3:] if len(image) >= 3 else image[[-1] * 3], 0, -1))
        return None

    def close(self) -> None:
        self._held.close()
