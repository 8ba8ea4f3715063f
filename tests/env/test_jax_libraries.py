"""gymnax, JaxMARL and Brax as tasks, against what those libraries compute themselves."""

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import ActionTuple
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.adapters import as_teams
from jaxagents.env.adapters.adapting import adapt
from tests.driving import TINY
from tests.test_commands import failure


def play(task, steps, action=None):
    """Yields each step's state of the first arena before it, its action, and the one behavior's reports after it."""
    env = BuiltinEnvironment(task)
    env.reset()
    ((name, spec),) = env.behavior_specs.items()
    for _ in range(steps):
        agents = len(env.get_steps(name)[0])
        chosen = action(agents) if action else spec.action_spec.random_action(agents)
        before = env.first_arena()
        env.set_actions(name, chosen)
        env.step()
        yield before, chosen, *env.get_steps(name)


def test_gymnax_gives_true_last_observations_and_time_limits_as_interruptions():
    gymnax = pytest.importorskip("gymnax")
    env, params = gymnax.make("Pendulum-v1")
    params = params.replace(max_steps_in_episode=3)
    for time, (before, action, decisions, terminals) in enumerate(play(adapt((env, params)), 7), start=1):
        obs, _, reward, *_ = env.step_env(jax.random.key(0), before.inner, 2 * action.continuous[0], params)
        after = terminals if time % 3 == 0 else decisions
        assert len(terminals) == (16 if time % 3 == 0 else 0) and terminals.interrupted.all() and len(decisions) == 16
        np.testing.assert_allclose([*after.obs[0][0], after.reward[0]], [*obs, reward], atol=1e-5)
        assert np.allclose(decisions.obs[0][0], obs, atol=1e-5) != (time % 3 == 0)

    def push_right(agents):
        return ActionTuple(discrete=np.ones((agents, 1), int))

    fallen = [terminals for *_, terminals in play(adapt(gymnax.make("CartPole-v1")[0]), 12, push_right) if terminals]
    assert fallen and all(not each.interrupted.any() and (np.abs(each.obs[0][:, 2]) > 0.2).all() for each in fallen)


def test_an_unknown_id_gets_a_message(capsys):
    pytest.importorskip("gymnax")
    assert "It has, for example: Pendulum-v1" in failure(capsys, "train", "--env", "gymnax:Pendulum")


def test_jaxmarl_gives_groups_and_teams():
    jaxmarl = pytest.importorskip("jaxmarl")
    env = jaxmarl.make("MPE_simple_spread_v3", max_steps=2)
    *_, (before, action, _, terminals) = play(adapt(env), 3)
    chosen = dict(zip(env.agents, action.discrete[:3, 0], strict=True))
    obs, _, rewards, dones, _ = env.step_env(jax.random.key(0), before.inner, chosen)
    assert dones["__all__"] and terminals.interrupted.all() and np.bincount(terminals.group_id).max() == 3
    np.testing.assert_allclose(terminals.obs[0][:3], [obs[agent] for agent in env.agents], atol=1e-5)
    np.testing.assert_allclose(terminals.reward[:3], [rewards[agent] for agent in env.agents], atol=1e-5)

    tag = jaxmarl.make("MPE_simple_tag_v3")
    assert list(adapt(as_teams(tag, "adversary", ["agent_0"])).behaviors) == ["adversary?team=0", "agent?team=1"]
    with pytest.raises(jaxagents.ConfigError, match="no agent 'prey'"):
        adapt(as_teams(tag, "adversary", "prey"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["MPE_simple_tag_v3", "MPE_simple_reference_v3", "HeuristicEnemySMAX", "overcooked", "hanabi"]
)
def test_other_games_of_jaxmarl_train(name, capsys):
    pytest.importorskip("jaxmarl")
    run = jaxagents.learn({"default_settings": TINY | {"trainer_type": "poca", "max_steps": 500}}, f"jaxmarl:{name}")
    assert run.models.keys() == run.steps.keys() and "from Python" not in capsys.readouterr().out


@pytest.mark.slow
def test_brax_tells_falls_from_time_limits():
    envs = pytest.importorskip("brax.envs")
    task = adapt(envs.create("inverted_pendulum", episode_length=6))
    ended = [terminals for *_, terminals in play(task, 30) if terminals]
    interrupted, angle = (
        np.concatenate(each) for each in zip(*((t.interrupted, t.obs[0][:, 1]) for t in ended), strict=True)
    )
    assert 0 < interrupted.mean() < 1 and (interrupted == (np.abs(angle) <= 0.2)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "goal"), [("gymnax:Pendulum-v1", -200), ("gymnax:Breakout-MinAtar", 25), ("brax:inverted_pendulum", 950)]
)
def test_our_config_reaches_the_goal(env, goal):
    pytest.importorskip(env.partition(":")[0])
    run = jaxagents.learn(env=env, seed=1)
    print(env, run.steps, result := run.evaluate(64))
    assert result.mean > goal
