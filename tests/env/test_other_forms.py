"""Vector environments, functions that make environments, and PettingZoo's agents in groups and teams."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import jaxagents
from jaxagents.env.adapters import as_group, as_teams
from jaxagents.env.adapters.adapting import adapt
from tests.driving import TINY

COUNT = spaces.Box(0, 9, (1,))


class Counter(gymnasium.Env):
    """It ends after `length` steps, by a time limit if that is even, and pays the number of the step."""

    observation_space, action_space = COUNT, spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {"action_mask": np.int8([1, 0])}

    def step(self, action):
        assert action == 0 or self.time
        self.time += 1
        over, odd = self.time == self.length, self.length % 2 == 1
        return np.float32([self.time]), self.time, over and odd, over and not odd, {"action_mask": np.int8([1, 1])}


class Brawl(pettingzoo.ParallelEnv):
    metadata, possible_agents = {}, ["red_0", "red_1", "blue_0", "blue_1"]

    def observation_space(self, agent):
        return COUNT

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.agents = []
        every = [dict.fromkeys(actions, value) for value in (np.ones(1, np.float32), 1, True, False, {})]
        return tuple(every)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_way_to_reset_gives_the_same_episodes(mode):
    env = adapt(SyncVectorEnv([lambda: Counter(2), lambda: Counter(3)], autoreset_mode=mode))
    env.reset()
    seen = {0: [], 1: []}
    for _ in range(12):
        decisions, terminals = env.get_steps("Counter")
        for agent in terminals:
            seen[agent].append(
                (terminals[agent].obs[0].item(), terminals[agent].reward, bool(terminals[agent].interrupted))
            )
        for agent in decisions:
            seen[agent].append(
                (decisions[agent].obs[0].item(), decisions[agent].reward, bool(decisions[agent].action_mask[0][1]))
            )
        env.step()
    assert seen[0][:6] == 2 * [(0, 0, True), (1, 1, False), (2, 2, True)]
    assert seen[1][:8] == 2 * [(0, 0, True), (1, 1, False), (2, 2, False), (3, 3, False)]


def test_a_function_is_called_for_each_copy_and_all_are_closed(capsys):
    made, closed = [], []

    class Counted(Counter):
        def __init__(self):
            super().__init__()
            made.append(self)

        def close(self):
            closed.append(self)

    run = jaxagents.learn({"default_settings": TINY | {"max_steps": 100}}, Counted, num_envs=5)
    assert (
        run.steps == {"Counted": 105}
        and len(made) == 6
        and closed == made
        and "No effect" not in capsys.readouterr().err
    )
    with pytest.raises(jaxagents.ConfigError, match="there can be only one"):
        jaxagents.learn(env=lambda: SyncVectorEnv([Counter]), num_envs=2, run_id="other")


def test_pettingzoos_agents_can_be_one_group_or_two_teams():
    def groups(declared):
        env = adapt(declared).make(2)
        env.reset()
        env.step()
        return {name: env.get_steps(name)[1].group_id.tolist() for name in env.behavior_specs}

    assert groups(Brawl) == {"red": [0] * 4, "blue": [0] * 4}
    assert groups(as_group(Brawl, behavior="all")) == {"all": [1] * 4 + [2] * 4}
    teams = groups(lambda: as_teams(Brawl(), "red", ["blue_0", "blue_1"], behavior="A"))
    assert teams == {"A?team=0": [1, 1, 2, 2], "A?team=1": [1, 1, 2, 2]}
    with pytest.raises(jaxagents.ConfigError, match="'blue_1' is on 0 of the teams"):
        groups(as_teams(Brawl, "red", "blue_0"))
