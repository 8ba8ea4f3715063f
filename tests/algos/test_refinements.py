"""The settings with which PPO and POCA depart from ML-Agents' maths."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import ConfigError
from jaxagents.algos import PPO
from jaxagents.algos.proximal import adapted_rate_factor, approximate_kl, clip_fraction
from jaxagents.algos.returns import explained_variance
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.source import Report
from jaxagents.results.checkpoint import to_arrays
from jaxagents.training.assemble import assemble
from tests.driving import SPEC, TINY, drive, steps
from tests.spying import register_spy

REFINED = {"scale_returns": True, "target_kl": 0.02, "refresh_advantages": True}


def entry(trainer_type="ppo", **hyperparameters):
    return TINY | {"trainer_type": trainer_type, "hyperparameters": TINY["hyperparameters"] | hyperparameters}


def train(settings, scale=1.0, ticks=41, **flags):
    polls = [[Report(0, {"A?team=0": steps([0, 1, 2, 3], scale * (tick % 3))})] for tick in range(ticks)]
    return drive(polls, config={"default_settings": settings}, **flags)[0].behaviors["A"]


def test_the_estimate_of_kl_matches_that_of_two_gaussians():
    drawn = np.random.default_rng(0).normal(size=(1, 200_000, 1))
    old, new = -0.5 * drawn**2, -0.5 * (drawn - 0.3) ** 2
    assert approximate_kl(new, old, np.ones((1, 200_000), bool)) == pytest.approx(0.3**2 / 2, rel=0.02)


def test_the_rate_falls_above_twice_the_target_and_rises_below_half_within_bounds():
    factors = adapted_rate_factor(np.array([1, 1, 1, 2.9, 0.011]), np.array([0.009, 0.03, 0.041, 0, 1]), 0.02)
    np.testing.assert_allclose(factors, [1.5, 1, 1 / 1.5, 3, 0.01], rtol=1e-6)


def test_with_scaled_returns_the_size_of_rewards_changes_no_weight_and_resuming_needs_them():
    small, large = (train(entry(**REFINED), scale, run_id=str(scale)) for scale in (1 / 128, 128))
    assert small.learner.gradient_steps == 2 * 3 * 5
    ours, theirs = (to_arrays(each.learner.state.replace(reward_scale=None)) for each in (small, large))
    np.testing.assert_equal(ours, theirs)
    with pytest.raises(ConfigError, match="scale_returns was True and is False"):
        train(entry(), run_id="128", resume=True)
    without_kl = train(entry(scale_returns=True), ticks=1, run_id="128", resume=True)
    assert without_kl.learner.state.reward_scale.size == large.learner.state.reward_scale.size


@pytest.mark.slow
@pytest.mark.usefixtures("forget_registrations")
@pytest.mark.parametrize("refresh", [False, True])
@pytest.mark.parametrize("on_device", [False, True])
def test_refreshed_targets_differ_in_each_epoch(refresh, on_device):
    batches = register_spy(PPO)
    settings = entry("spy", batch_size=400, buffer_size=200, learning_rate=0.01, refresh_advantages=refresh)
    env = "builtin:3DBall" if on_device else BuiltinEnvironment("3DBall")
    jaxagents.learn({"default_settings": settings | {"max_steps": 350}}, env, seed=0)
    jax.effects_barrier()
    totals = [np.float64(batch.targets.returns[batch.valid]).sum() for batch in batches[:3]]
    assert len(totals) == 3 and (np.abs(np.diff(totals)) > 0.01).tolist() == [refresh] * 2


@pytest.mark.slow
@pytest.mark.parametrize("on_device", [False, True])
def test_refreshing_with_a_rate_of_zero_leaves_the_critics_memories_as_they_are_without(on_device):
    network = TINY["network_settings"] | {"memory": {"sequence_length": 4, "memory_size": 4}}
    values = []
    for refresh in (False, True):
        settings = entry(learning_rate=0, refresh_advantages=refresh) | {"network_settings": network, "max_steps": 600}
        env = "builtin:Hallway" if on_device else BuiltinEnvironment("Hallway")
        run = jaxagents.learn({"default_settings": settings}, env, seed=0, run_id=str(refresh))
        values.append(run.metrics()["Policy/Extrinsic Value Estimate"])
    assert np.isfinite(values[0]).sum() > 2
    np.testing.assert_allclose(*values, atol=1e-5)


@pytest.mark.usefixtures("forget_registrations")
def test_a_users_own_settings_of_the_same_names_stay_theirs():
    @jaxagents.register("own")
    @dataclasses.dataclass(frozen=True)
    class Own(PPO):
        target_kl: float = 0.5
        refresh_advantages: int = 7

    algorithm, _, schedule = assemble("A", SPEC, BehaviorSettings(**entry("own", target_kl=-1, scale_returns=True)))
    assert (algorithm.target_kl, algorithm.refresh_advantages) == (-1, 7)
    assert algorithm.refinements == (True, None) and not schedule.refresh_advantages


@pytest.mark.parametrize("seed", range(3))
def test_the_diagnostics_match_their_definitions_and_ignore_padding(seed):
    random = np.random.default_rng(seed)
    valid = random.random((6, 9)) < 0.7
    estimates, noise, log_ratio = np.where(valid, random.normal(0, 0.3, (3, 6, 9)), 1e4)
    share = 1 - noise[valid].var() / (estimates + noise)[valid].var()
    assert explained_variance(estimates, estimates + noise, valid) == pytest.approx(share, abs=1e-5)
    assert np.isnan(explained_variance(estimates, np.ones((6, 9)), valid))
    ratios = np.exp(log_ratio[valid])
    clipped = clip_fraction(log_ratio[..., None], np.zeros((6, 9, 1)), valid, 0.2)
    assert clipped == pytest.approx(np.mean((ratios < 0.8) | (ratios > 1.2)))
