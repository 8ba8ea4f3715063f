"""Which sensor is which, what the user is told, and runs that go on in a changed scene."""

import dataclasses
import re
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec
from jaxagents.algos import PPO, SAC
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.env import Outcome, Task, View
from jaxagents.growth.sensors import ValueEdits, match_sensors
from jaxagents.nets import Actor, Architecture
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.initializing import initialize
from jaxagents.training.stored_algorithm import checkpoint_of
from tests.growth.test_exactness import grown_state, random_state
from tests.support import onnx_session, vector_spec


def spec_of(*sensors, continuous=1, branches=()):
    specs = [ObservationSpec((size,), name=name) for name, size in sensors]
    return BehaviorSpec(specs, ActionSpec(continuous, branches))


def sources(before, now, **edits):
    matches = match_sensors(spec_of(*before), spec_of(*now), ValueEdits(**edits))
    return [match and (match.old, match.source.tolist()) for match in matches]


VECTOR, STACKED = ("VectorSensor_size2", 2), ("StackingSensor_size2_VectorSensor_size3", 6)


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ([("Tip", 1), VECTOR], [STACKED, ("Tip", 1)], [(1, [-1, -1, -1, 0, 1, -1]), (0, [0])]),
        ([STACKED], [VECTOR], [(0, [3, 4])]),
        ([("Old", 2)], [("New", 2), ("Other", 3)], [(0, [0, 1]), None]),
        ([("Old", 2)], [("New", 3)], [None]),
        ([("", 1), ("", 2)], [("", 2), ("", 2)], [(0, [0, -1]), (1, [0, 1])]),
        ([("", 1), ("", 2)], [("A", 3), ("B", 1), ("C", 2)], [None, (0, [0]), (1, [0, 1])]),
        ([("", 2), ("", 1)], [("A", 1), ("B", 2)], [(1, [0]), (0, [0, 1])]),
        ([VECTOR], [("VectorSensor", 2), ("VectorSensor_size3", 3)], [None, (0, [0, 1, -1])]),
        ([("", 4)], [("StackingSensor_size4_VectorSensor_size2", 8)], [(0, [-1] * 4 + [0, 1, 2, 3])]),
        ([("", 3)], [STACKED], [(0, [-1, -1, -1, 0, 1, 2])]),
        ([("", 4)], [STACKED], [(0, [0, 1, -1, 2, 3, -1])]),
    ],
)
def test_sensors_are_matched_by_name_and_then_by_order_and_shape(before, now, expected):
    assert sources(before, now) == expected


def test_settings_say_where_values_came_and_went():
    edits = {"inserted": {"VectorSensor": [0, 2]}, "removed": {"#0": [0]}}
    assert sources([VECTOR], [STACKED], **edits) == [(0, [-1, -1, -1, -1, 1, -1])]
    for inserted in ([0, 1], [7]):
        with pytest.raises(ConfigError, match="had 2 values in each frame and has 3"):
            sources([VECTOR], [STACKED], inserted={"VectorSensor": inserted})
    with pytest.raises(ConfigError, match="names 'Vector', but the sensors that both scenes have are: 'Stack"):
        sources([VECTOR], [STACKED], inserted={"Vector": [0]})


def test_a_models_frames_are_in_doubt_until_a_setting_says():
    before, now = spec_of(("", 36)), spec_of(("StackingSensor_size6_VectorSensor_size9", 54))
    edits = ValueEdits(), ValueEdits({"#0": []}), ValueEdits({"#0": [6, 7, 8]})
    matches = [match_sensors(before, now, each)[0] for each in edits]
    assert [(each.before, each.other_reading) for each in matches] == [((4, 9), (6, 6)), ((4, 9), None), ((6, 6), None)]


@pytest.mark.parametrize("rms_norm", [False, True])
def test_the_copies_of_a_unit_get_gradients_of_their_own(rms_norm):
    narrow, wide = (PPO(Actor(vector_spec([3], 2), Architecture((n, n), rms_norm=rms_norm))) for n in (4, 16))
    policy = grown_state(narrow, random_state(narrow, 0), wide)[2].policy

    def mean(params):
        output = wide.actor.run(policy.replace(params=params), [np.ones((1, 3))], np.zeros((1, 0)))
        return output.distribution.mean.sum()

    for layer in jax.jit(jax.grad(mean))(policy.params)["body"]["mlp"].values():
        assert np.abs(layer["bias"][4:8] - layer["bias"][8:12]).max() > 1e-3


def own_body(sensors, architecture):
    return nn.Dense(4)


@pytest.mark.parametrize(
    ("both", "spec", "changes", "words"),
    [
        ({}, vector_spec([3], 2, (3, 2)), {"widths": (6,)}, "keeps its skill.*gained value 2.*action 1.*choice 2"),
        ({}, vector_spec([1], 1), {}, "may have lost some.*lost value 1.*lost branch 0"),
        ({"rms_norm": True}, None, {"widths": (6,)}, "may have lost some.*multiple"),
        ({"actor_body": own_body}, vector_spec([3], 1, (2,)), {}, "may have lost some.*module of your own"),
        ({}, None, {"widths": (4, 4)}, "has lost its skill.*num_layers was 1 and is 2"),
        ({}, None, {"widths": (2,), "normalize": True}, "has lost its skill.*normalize was false.*narrower"),
        ({}, None, {"memory_size": 2}, "has lost its skill.*memory was off and is lstm"),
        ({}, vector_spec([2], 0, (2,)), {"critic_widths": (4, 4)}, "may have lost some(.|\n)*actor waits"),
    ],
)
def test_the_message_says_what_became_of_the_skill(both, spec, changes, words, caplog, monkeypatch):
    monkeypatch.setattr(jaxagents.log.logger, "propagate", True)
    monkeypatch.setattr("jaxagents.training.stored_algorithm.export_fault", lambda *_: None)
    earlier = PPO(Actor(vector_spec([2], 1, (2,)), Architecture((4,), **both)))
    present = PPO(Actor(spec or earlier.actor.spec, dataclasses.replace(earlier.actor.architecture, **changes)))
    checkpoint = checkpoint_of("A", earlier, random_state(earlier, 0))
    initialize("A", "old", checkpoint, present.actor, random_state(present, 1), BehaviorSettings())
    assert re.search(words, caplog.text)


@pytest.mark.parametrize("kinds", [(PPO, SAC), (SAC, PPO)])
def test_another_trainer_keeps_the_logits_and_nearly_the_continuous_actions(kinds):
    earlier, present = (kind(kind.make_actor(vector_spec([3], 2, (3,)), Architecture((8,)))) for kind in kinds)
    state = random_state(earlier, 0)
    _, grown, new_state = grown_state(earlier, state, present)
    obs, forbidden = [np.random.default_rng(0).normal(0, 4, (200, 3))], np.zeros((200, 3), bool)
    pairs = (earlier.actor, state), (present.actor, new_state)
    before, now = (jax.jit(actor.run)(each.policy, obs, forbidden).distribution for actor, each in pairs)
    sent = earlier.actor.to_environment(before.mode()), present.actor.to_environment(now.mode())
    assert np.abs(sent[0].continuous - sent[1].continuous).max() < 0.13 and np.abs(sent[0].continuous).max() > 0.9
    np.testing.assert_allclose(now.logits[0], before.logits[0], atol=1e-5)
    assert not grown.kept_critics and not grown.losses


def test_a_model_of_ml_agents_grows_too(corpus):
    path = corpus / "onnx" / "continuous.onnx"
    spec = spec_of(("Extra", 3), ("StackingSensor_size2_VectorSensor_size8", 16), continuous=3, branches=(2,))
    present = PPO(Actor(spec, Architecture((160, 160), normalize=True)))
    fresh = random_state(present, 0)
    state, actor_waits = initialize("A", path, None, present.actor, fresh, BehaviorSettings())
    extra, stacked = (np.random.default_rng(0).normal(size=(5, size)).astype(np.float32) for size in (3, 16))
    mean = present.actor.run(state.policy, [extra, stacked], np.zeros((5, 2), bool)).distribution.mean
    (theirs,) = onnx_session(path).run(["deterministic_continuous_actions"], {"obs_0": stacked[:, 8:]})
    np.testing.assert_allclose(np.clip(mean / 3, -1, 1), np.pad(theirs, [(0, 0), (0, 1)]), atol=1e-5)
    assert actor_waits
    with pytest.raises(ConfigError, match=r"skill would be lost\. The setting normalize was true and is false"):
        initialize("A", path, None, Actor(spec), random_state(PPO(Actor(spec)), 0), BehaviorSettings())


@dataclass(frozen=True)
class Aim(Task):
    """Each action should match its own value. Every value but the first is shown in the hundreds."""

    size: int = 1

    @property
    def behaviors(self):
        return {"A": spec_of((f"VectorSensor_size{self.size}", self.size), continuous=self.size)}

    def reset(self, key, parameters):
        return jax.random.uniform(key, (1, self.size), minval=-0.8, maxval=0.8)

    def observe(self, state):
        return {"A": View((state.at[:, 1:].set(500 + 100 * state[:, 1:]),), jnp.zeros((1, 0), bool))}

    def step(self, state, actions):
        reward = 1 - jnp.abs(actions["A"].continuous - state).sum()
        return state, {"A": Outcome.alone(reward, terminated=True, out_of_time=False)}


@pytest.mark.slow
@pytest.mark.parametrize("on_host", [False, True])
def test_a_replay_fills_before_an_earlier_policy_learns(on_host):
    entry = {
        "trainer_type": "sac",
        "hyperparameters": {"steps_per_update": 10},
        "network_settings": {"hidden_units": 8},
    }
    env = jaxagents.env.BuiltinEnvironment(Aim()) if on_host else Aim()
    runs = [
        jaxagents.learn({"default_settings": entry}, env, max_steps=3000, **flags)
        for flags in ({}, {"run_id": "next", "initialize_from": "ppo"})
    ]
    afresh, carried = (Checkpoint.read(run.folder / "A" / "checkpoint.safetensors").gradient_steps for run in runs)
    assert afresh - carried == pytest.approx(3000 / 5 / 10, abs=5)


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["ppo", "auto"])
@pytest.mark.parametrize("on_host", [False, True])
def test_a_grown_run_learns_the_new_value_and_action_and_resumes(trainer, on_host):
    entry = {"trainer_type": trainer, "max_steps": 8000, "network_settings": {"hidden_units": 32, "normalize": "exact"}}
    if trainer == "ppo":
        entry |= {"hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3}, "max_steps": 30_000}
    first = jaxagents.learn({"default_settings": entry}, Aim(), seed=0)
    env = jaxagents.env.BuiltinEnvironment(Aim(2)) if on_host else Aim(2)
    run = jaxagents.learn({"default_settings": entry}, env, seed=0, run_id="grown", initialize_from="ppo").resume(600)
    (moments,), (earlier,) = (each.state().policy.normalizer.sensors for each in (run, first))
    assert moments.mean[1] == pytest.approx(500, abs=5) and moments.count[0] - moments.count[1] == earlier.count
    policy = jaxagents.policy_from_state(run.algorithm(), run.state())
    for each in (policy, run.models["A"]):
        assert jaxagents.evaluate(each, Aim(2), deterministic=True).mean > 0.85
