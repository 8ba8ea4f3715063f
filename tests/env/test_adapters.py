"""Gymnasium and PettingZoo, in both directions."""

import dataclasses

import gymnasium
import jax.numpy as jnp
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, parallel_api_test

import jaxagents
from jaxagents import ActionSpec, ActionTuple, ConfigError, JaxAgentsError
from jaxagents.env import BuiltinEnvironment, Outcome, Task, UnityEnvironment, View
from jaxagents.env.adapters.adapting import adapt
from jaxagents.env.adapters.exposed import Actions
from jaxagents.env.adapters.foreign import Sighting, Translator
from jaxagents.env.adapters.to_gymnasium import UnityToGymWrapper
from jaxagents.env.adapters.to_pettingzoo import UnityAECEnv, UnityParallelEnv
from jaxagents.env.adapters.to_vector import UnityVectorEnv
from jaxagents.env.builtin.cart_pole import NAME, CartPole, CartState
from jaxagents.env.stepped import SteppedEnv
from jaxagents.env.unity.player import play
from tests.driving import TINY
from tests.support import deciding, ending, in_background, vector_spec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The checkers' advice on names and bounds.


def over_grpc(task, port):
    def make(seed):
        in_background(play, lambda seed, _: BuiltinEnvironment(task, seed), port)
        return UnityEnvironment(base_port=port, seed=seed)

    return make


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("FoodCollector", {}),
        ("GridWorld", {"uint8_visual": True, "allow_multiple_obs": True, "render_mode": "rgb_array"}),
    ],
)
def test_gymnasiums_checker_passes_over_grpc(task, options, port):
    with UnityToGymWrapper(over_grpc(task, port), **options) as env:
        check_env(env)
        first, second, third = (
            np.hstack(spaces.flatten(env.observation_space, env.reset(seed=s)[0])) for s in (1, 1, 2)
        )
    assert (first == second).all() and (first != third).any()


def test_a_player_that_cannot_be_relaunched_is_declared_nondeterministic(port, capsys):
    with UnityToGymWrapper(over_grpc("Basic", port)(0)) as env:
        check_env(env, skip_close_check=True)
        assert env.spec.nondeterministic and capsys.readouterr().err.count("only as it starts") == 1
        env.reset()
        *_, (cell, reward, terminated, truncated, _) = (env.step(2) for _ in range(7))
        assert (cell.argmax(), round(reward, 2), terminated, truncated) == (17, 0.99, True, False)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(2)


@pytest.mark.parametrize("task", ["SoccerTwos", "DungeonEscape", "GridWorld", "FoodCollector"])
def test_pettingzoos_checkers_pass_over_grpc(task, port):
    for wrapper, test in ((UnityParallelEnv, parallel_api_test), (UnityAECEnv, api_test)):
        env = wrapper(over_grpc(task, port))
        try:
            test(env, num_cycles=70)
            assert len(env.possible_agents) >= 16
        finally:
            env.close()


@dataclasses.dataclass(frozen=True)
class Clock(Task):
    """Two agents see the time and are paid their action. After two decisions one ends, and the other is interrupted."""

    arenas, behaviors = 1, {"A?team=0": vector_spec([1], 1)}

    def reset(self, key, parameters):
        return jnp.zeros(2)

    def observe(self, time):
        return {"A?team=0": View((time[:, None],), jnp.zeros((2, 0), bool))}

    def step(self, time, actions):
        over = (time == 1) & jnp.array([[True, False], [False, True]])
        return time + 1, {"A?team=0": Outcome(actions["A?team=0"].continuous[:, 0], *over)}


def test_a_vector_env_spans_players_and_tells_truncation_from_termination(port):
    env = UnityVectorEnv([over_grpc(Clock(), port), over_grpc(Clock(), port + 1)])
    try:
        assert env.reset(seed=3)[0] in env.observation_space and env.num_envs == 4
        actions = np.float32([[0.1], [0.2], [0.3], [0.4]])
        assert env.step(actions)[0].tolist() == [[1]] * 4
        observations, rewards, terminated, truncated, infos = env.step(-actions)
    finally:
        env.close()
    assert not observations.any() and np.stack(infos["final_obs"]).tolist() == [[2]] * 4
    assert (rewards == -actions[:, 0]).all() and terminated.tolist() == (~truncated).tolist() == [True, False] * 2


class Scripted(SteppedEnv):
    """Each report is the ids that decide and those that end. An agent observes its id."""

    def __init__(self, *reports):
        super().__init__()
        self.reports, self.sent = reports, []

    @property
    def behavior_specs(self):
        return {"A": vector_spec([1], 1)}

    def _advance(self, actions):
        self.at = 0 if actions is None else self.at + 1
        self.sent.append(actions and actions["A"].continuous[:, 0].tolist())
        ids, ended = self.reports[self.at]
        return {"A": (deciding(ids, np.reshape(ids, (-1, 1)), 1), ending(ended, np.reshape(ended, (-1, 1)), 5))}


def test_ends_between_decisions_and_new_ids_keep_their_slots():
    env = UnityVectorEnv(scripted := Scripted(([1, 2], []), ([], [1]), ([2, 7], []), ([7], [])))
    env.reset()
    observations, rewards, terminated, _, _ = env.step(np.zeros((2, 1)))
    assert (observations.tolist(), rewards.tolist(), terminated.tolist()) == ([[7], [2]], [5, 1], [True, False])
    with pytest.raises(JaxAgentsError, match="Use UnityParallelEnv"):
        env.step(np.float32([[0.5], [1]]))
    assert scripted.sent[-1] == [1, 0.5]


def test_a_parallel_env_waits_for_agents_that_are_off_the_beat_and_does_not_revive_the_ended():
    env = UnityParallelEnv(scripted := Scripted(([1, 2], []), ([1], [1]), ([1], []), ([2, 3], [])))
    one, two, three = (f"A?agent_id={i}" for i in (1, 2, 3))
    _, rewards, terminated, _, infos = env.step({one: [0.5], two: [1]})
    assert (rewards, terminated, infos[two]["deciding"]) == ({one: 5, two: 0}, {one: True, two: False}, False)
    assert env.step({two: [1]})[1] == {two: 1, three: 1} and scripted.sent[-3:] == [[0.5, 1], [0], [0]]


def test_flattened_branches_vary_the_last_fastest_and_so_do_their_masks():
    actions = Actions(ActionSpec(0, (2, 3)), flatten_branched=True)
    agent = deciding([0], [[0]], action_mask=[np.array([[False, True]]), np.array([[True, False, False]])])[0]
    assert actions(4).discrete.tolist() == [[1, 1]] and actions.info(agent)["action_mask"].tolist() == [
        0,
        1,
        1,
        0,
        0,
        0,
    ]
    for wrong in (6, -1, [1, 2], "left"):
        with pytest.raises(JaxAgentsError, match=r"not in Discrete\(6\)"):
            actions(wrong)


def test_foreign_spaces_become_sensors_and_actions_come_back_in_theirs():
    seen = spaces.Dict(eye=spaces.Box(0, 255, (6, 5, 3), np.uint8), room=spaces.Discrete(3, start=1))
    parts = (
        spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf])),
        spaces.Discrete(2, start=5),
        spaces.MultiBinary(2),
    )
    translator, image = Translator(seen, spaces.Tuple(parts)), np.arange(90, dtype=np.uint8).reshape(6, 5, 3)
    assert translator.spec.action_spec == ActionSpec(2, (2, 2, 2))
    decisions, _ = translator.steps([Sighting(0, {"eye": image, "room": 3}, {"action_mask": [0, 1, 1, 1, 1, 0]})], [])
    assert (decisions.obs[0][0, 2] == image[..., 2]).all() and decisions.obs[1].tolist() == [[0, 0, 1]]
    assert np.hstack(decisions.action_mask).tolist() == [[1, 0, 0, 0, 0, 1]]
    action = translator.action(np.array([0.5, -1]), np.array([1, 0, 1]))
    assert action in spaces.Tuple(parts) and np.hstack(action).tolist() == [3, -1, 6, 0, 1]
    with pytest.raises(ConfigError, match="Text space"):
        Translator(spaces.Text(3), parts[0])


def test_gymnasiums_time_limit_is_an_interruption_with_the_true_last_observation():
    env, twin = adapt(gymnasium.make("Pendulum-v1", max_episode_steps=1)), gymnasium.make("Pendulum-v1")
    env.offer_seed(4)
    env.reset()
    env.set_actions("Pendulum-v1", ActionTuple(np.array([[0.5]])))
    env.step()
    (decisions, terminals), _ = env.get_steps("Pendulum-v1"), twin.reset(seed=4)
    last, reward, *_ = twin.step(np.float32([1]))
    assert terminals[0].interrupted and (terminals[0].obs[0] == last).all() and (decisions[0].obs[0] != last).any()
    assert terminals[0].reward == pytest.approx(reward)


def test_our_cart_pole_moves_as_gymnasiums():
    theirs = gymnasium.make("CartPole-v1")
    state, terminated = CartState(jnp.array(theirs.reset(seed=0)[0]), 0), False
    while not terminated:
        motion, _, terminated, *_ = theirs.step(push := int(state.decisions % 3 > 0))
        state, outcomes = CartPole().step(state, {NAME: ActionTuple(discrete=np.array([[push]]))})
        np.testing.assert_allclose(state.motion, motion, atol=1e-5)
        assert outcomes[NAME].terminated[0] == terminated


class Guessing(pettingzoo.ParallelEnv):
    """Each agent is paid its choice, for three steps."""

    possible_agents = ("cat_0", "cat_1", "dog_0")

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2 if "cat" in agent else 3)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.time += 1
        self.agents = self.agents * (self.time < 3)
        observations, terminated, truncated = (dict.fromkeys(actions, x) for x in (self.time, self.time == 3, False))
        return observations, actions, terminated, truncated, {}


@pytest.mark.slow
def test_a_pettingzoo_game_trains_a_behavior_for_each_kind_of_agent():
    entry = {**TINY, "hyperparameters": {"batch_size": 32, "buffer_size": 64, "learning_rate": 0.05}, "max_steps": 1500}
    run = jaxagents.learn({"default_settings": entry}, Guessing(), seed=0)
    assert run.evaluate(20, behavior="cat").mean > 2.7 and run.evaluate(20, behavior="dog").mean > 5.4


def test_what_cannot_be_played_is_refused_by_name():
    for env, words in (("gym:CartPol-v1", "Did you mean: `CartPole`"), (3, "int")):
        with pytest.raises(ConfigError, match=words):
            jaxagents.learn({"default_settings": {}}, env)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "enough"), [("CartPole-v1", 475), ("Pendulum-v1", -200)])
def test_gymnasiums_tasks_are_learnt(name, enough):
    print(result := jaxagents.learn(env=f"gym:{name}", seed=1).evaluate())
    assert result.mean >= enough


def test_images_are_found_in_any_order_and_the_largest_float_is_no_bound():
    largest = np.finfo(np.float32).max
    boxes = [spaces.Box(0, 255, shape, np.uint8) for shape in ((9, 8, 3), (4, 9, 8), (9, 8))]
    translator = Translator(spaces.Tuple(boxes), spaces.Box(-largest, largest, (1,)))
    assert [sensor.shape for sensor in translator.spec.observation_specs] == [(3, 9, 8), (4, 9, 8), (1, 9, 8)]
    assert translator.action(np.array([0.5]), np.zeros(0)).tolist() == [0.5]


def test_players_of_a_vector_get_their_own_seeds_and_all_close_if_one_does_not_fit():
    made = {}

    def maker(task):
        return lambda seed: made.setdefault(seed, BuiltinEnvironment(task, seed))

    with pytest.raises(JaxAgentsError, match="one behavior"):
        UnityVectorEnv([maker("Basic"), maker("SoccerTwos")])
    assert list(made) == [0, 1] and all(env._closed for env in made.values())
