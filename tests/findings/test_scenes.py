"""Each mistake gets its finding from random play, and sound scenes get no warning."""

import jax
import numpy as np
import pytest

from jaxagents.config.load import load_settings
from jaxagents.drivers.host.inspection import inspect_scene, random_actions
from jaxagents.findings.transitions import ReportLog, digest
from jaxagents.specs import ActionSpec, ActionTuple
from tests.findings import scenes
from tests.support import deciding, ending

NORMALIZED = {"network_settings": {"normalize": True}}


def found(scene, entry=(), seed=0, **config):
    settings = load_settings({"default_settings": dict(entry), **config}, {"seed": seed})
    return inspect_scene(settings, set(), env=scene(seed))["Courier"].findings


def levels(findings):
    return {finding.kind: finding.level for finding in findings}


@pytest.mark.parametrize(
    ("scene", "entry", "expected"),
    [
        (scenes.Centimetres, {}, {"observation-scale": "warning"}),
        (scenes.Centimetres, NORMALIZED, {}),
        (scenes.Centimetres, {"trainer_type": "auto"}, {}),
        (scenes.Kilometres, {}, {"observation-scale": "warning"}),
        (scenes.Spike, NORMALIZED, {"observation-outlier": "warning"}),
        (scenes.StandIn, NORMALIZED, {"observation-outlier": "warning"}),
        (scenes.Cells, {}, {"observation-constant": "note"}),
        (scenes.Level, {}, {"observation-constant": "note"}),
        (scenes.KinematicWithFlag, {}, {"observation-constant": "warning"}),
        (scenes.Salary, {}, {"reward-scale": "warning"}),
        (scenes.Kinematic, {}, {"observation-constant": "warning"}),
        (scenes.Untagged, {}, {"observation-constant": "note"}),
        (scenes.BlackCamera, {}, {"observation-constant": "warning"}),
        (scenes.Unpaid, {}, {"no-reward": "note"}),
        (scenes.Doomed, {}, {"reward-constant": "warning"}),
        (scenes.Doomed, {"reward_signals": {"extrinsic": {}, "curiosity": {}}}, {"reward-constant": "note"}),
        (scenes.Jackpot, {}, {"reward-scale": "warning"}),
        (scenes.Jackpot, {"trainer_type": "sac"}, {"reward-scale": "warning"}),
        (scenes.Jackpot, {"reward_signals": {"extrinsic": {"strength": 0.001}}}, {}),
        (scenes.Jackpot, {"hyperparameters": {"scale_returns": True}}, {}),
        (scenes.Jackpot, {"trainer_type": "auto"}, {}),
        (scenes.Pennies, {}, {"reward-scale": "warning"}),
        (scenes.Forever, {}, {"episode-endless": "note"}),
        (scenes.BelowTheFloor, {}, {"episode-instant": "warning", "reward-constant": "note"}),
        (scenes.Quiz, {}, {"episode-instant": "note"}),
        (scenes.Courier, {"hyperparameters": {"beta": 5}}, {"setting-implausible": "warning"}),
    ],
)
def test_a_mistake_gets_its_finding_and_no_other(scene, entry, expected):
    findings = [each for each in found(scene, entry) if (scene, each.kind) != (scenes.Quiz, "observation-constant")]
    assert levels(findings) == expected


@pytest.mark.parametrize("seed", range(3))
def test_idle_actions_are_told_from_faint_late_and_indirect_ones(seed):
    for scene in (scenes.Courier, scenes.Buttons, scenes.Heavy, scenes.Memory, scenes.WindUp):
        assert not found(scene, seed=seed), scene
    for scene in (scenes.Unwired, scenes.UnwiredButtons, scenes.UnwiredWithMask):
        assert levels(found(scene, seed=seed)) == {"actions-no-effect": "warning"}


@pytest.mark.parametrize("seed", range(3))
def test_returns_are_not_called_constant_while_only_the_lucky_episodes_have_ended(seed):
    assert "warning" not in levels(found(scenes.Patient, seed=seed)).values()


def test_a_blind_agent_gets_one_finding_for_all_its_values():
    assert levels(found(scenes.Unseeing)) == {"no-observation": "warning"}


@pytest.mark.parametrize(
    ("scene", "indices", "words"),
    [
        (scenes.Centimetres, [4, 5], "Values 4 and 5 of sensor 'VectorSensor_size6' reach"),
        (scenes.Kinematic, [2, 3], "Values 2 and 3 of sensor 'VectorSensor_size6' have not changed"),
        (scenes.Spike, [3], "but has reached 1e+10"),
    ],
)
def test_a_finding_names_the_sensor_and_the_values(scene, indices, words):
    (finding,) = found(scene)
    assert (finding.behavior, finding.sensor, finding.indices) == ("Courier", "VectorSensor_size6", indices)
    assert words in finding.message


@pytest.mark.parametrize("seed", range(5))
def test_ragged_reports_pair_up_as_a_plain_loop_pairs_them(seed):
    random, log = np.random.default_rng(seed), ReportLog()
    waiting, expected, label = {}, {}, 0
    for _ in range(60):
        side = int(random.integers(2)), 0
        if random.random() < 0.05:
            log.drop(side[0])
            waiting = {key: value for key, value in waiting.items() if key[0] != side}
        ended, going = (np.flatnonzero(random.random(5) < share) for share in (0.2, 0.6))
        ended_labels, going_labels = np.split(label + np.arange(len(ended) + len(going)), [len(ended)])
        label += len(ended) + len(going)
        for agents, labels in ((ended, ended_labels), (going, going_labels)):
            for agent, new in zip(agents, labels, strict=True):
                old = waiting.pop((side, agent), None)
                if old:
                    expected[old[0]] = new, agents is ended, old[1]
                if agents is going:
                    waiting[side, agent] = new, old is not None
        decisions = deciding(going, going_labels[:, None], going_labels)
        terminals = ending(ended, ended_labels[:, None], ended_labels)
        log.record(side, decisions, terminals, ActionTuple(going_labels[:, None]), np.zeros(len(going)))
    steps = log.take()
    (before,), (after,) = jax.tree.map(np.ravel, (steps.obs, steps.next_obs))
    assert dict(zip(before, zip(after, steps.terminated, steps.follows, strict=True), strict=True)) == expected
    assert (steps.action.continuous[:, 0] == before).all() and (steps.reward == after).all()
    assert (before[1:] == after[:-1])[steps.follows[1:]].all()


def test_one_pixel_changes_the_digest_of_an_image():
    images = np.zeros((3, 3, 84, 84), np.uint8)
    images[2, 1, 40, 17] = 51
    (first, second, third), peaks = digest(images).T
    assert first == second != third and peaks.tolist() == pytest.approx([0, 0, 0.2])


def test_random_actions_are_even_among_the_allowed():
    action_mask = [np.tile([False, True, False], (4000, 1)), np.ones((4000, 2), bool)]
    agents = deciding(range(4000), np.zeros((4000, 1)), action_mask=action_mask)
    first, second = random_actions(ActionSpec(1, (3, 2)), agents, np.random.default_rng(0)).discrete.T
    assert np.bincount(first) / 4000 == pytest.approx([0.5, 0, 0.5], abs=0.03) and 1 not in first
    assert second.mean() == pytest.approx(0.5, abs=0.03)
