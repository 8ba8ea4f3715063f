"""Helpers that several test modules share."""

import collections
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from jaxagents.env import (
    ActionSpec,
    ActionTuple,
    BehaviorSpec,
    BuiltinEnvironment,
    DecisionSteps,
    ObservationSpec,
    TerminalSteps,
)
from jaxagents.env.recording import Recording
from jaxagents.env.unity.demo_writer import demo_bytes
from jaxagents.threads import in_thread

EVERY_SENSOR = BehaviorSpec(
    [
        ObservationSpec((3,), name="Speed"),
        ObservationSpec((4, 5, 6), (1, 2, 2), name="Camera", compressed=True),
        ObservationSpec((2, 5, 5), (1, 2, 2), name="Grid"),
        ObservationSpec((3, 2), (4, 1), name="Buffer"),
        ObservationSpec((2,), observation_type=1, name="Goal"),
    ],
    ActionSpec(2, (3, 2)),
)
ROOT = Path(__file__).parents[1]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script or a POSIX signal")


def vector_spec(sizes, continuous=0, branches=()):
    sensors = [ObservationSpec((size,), name=f"sensor{index}") for index, size in enumerate(sizes)]
    return BehaviorSpec(sensors, ActionSpec(continuous, branches))


def random_recording(spec, lengths, seed=0, finished=False):
    """Episodes of so many transitions, with any values. Every other one is interrupted."""
    rng, actions, ends = np.random.default_rng(seed), spec.action_spec, np.cumsum(np.add(lengths, 1)) - 1
    count, sensors = ends[-1] + 1, spec.observation_specs
    obs = [(rng.random((count, *s.shape)) * (255 if s.compressed else 1)).astype(s.stored_dtype) for s in sensors]
    discrete = rng.integers(actions.discrete_branches or 1, size=(count, actions.discrete_size))
    action = ActionTuple(rng.uniform(-1, 1, (count, actions.continuous_size)), discrete)
    ended = np.isin(np.arange(count), ends if finished else ends[:-1])
    outcomes = *rng.random((2, count), np.float32), ended, ended & np.isin(np.arange(count), ends[::2])
    action_mask = rng.random((count, sum(actions.discrete_branches))) < 0.2
    return Recording("A?team=0", spec, tuple(obs), action_mask, action, *outcomes)


def save_demo(recording, path="a.demo"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(demo_bytes(recording))
    return Path(path)


def _columns(ids, obs, reward, group_reward, group):
    reward, group_reward = (np.broadcast_to(np.float32(each), len(ids)) for each in (reward, group_reward))
    columns = {"agent_id": np.array(ids, np.int32), "group_id": np.full(len(ids), group, np.int32)}
    return columns | {"obs": [np.array(obs, np.float32)], "reward": reward, "group_reward": group_reward}


def deciding(ids, obs, reward=0.0, group_reward=0.0, action_mask=None, group=0):
    return DecisionSteps(action_mask=action_mask, **_columns(ids, obs, reward, group_reward, group))


def ending(ids, obs, reward=0.0, group_reward=0.0, interrupted=False, group=0):
    return TerminalSteps(
        interrupted=np.broadcast_to(interrupted, len(ids)), **_columns(ids, obs, reward, group_reward, group)
    )


def in_background(function, *args, **kwargs):
    """A future for the call. Its thread cannot keep a failed test run from ending."""
    return in_thread("test", lambda: function(*args, **kwargs), daemon=True)


def script(path, body):
    path = Path(path).absolute()
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def events(folder):
    """A behavior's event files, as TensorBoard itself reads them."""
    return EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()


def scalars(folder, tag):
    return {event.step: event.value for event in events(folder).Scalars(tag)}


def onnx_session(model):
    onnxruntime.set_seed(0)
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def onnx_player(model):
    """Plays as Unity does, for agents that all decide at every step, and only through their first episode."""
    session = onnx_session(model)
    inputs, names, outputs = session.get_inputs(), [each.name for each in session.get_outputs()], {}

    def act(agents):
        feed = {f"obs_{index}": obs for index, obs in enumerate(agents.obs)}
        if agents.action_mask:
            feed["action_masks"] = 1 - np.hstack(agents.action_mask).astype(np.float32)
        if inputs[-1].name == "recurrent_in":
            feed["recurrent_in"] = outputs.get("recurrent_out", np.zeros((len(agents), *inputs[-1].shape[1:]), "f"))
        outputs.update(zip(names, session.run(None, feed), strict=True))
        return ActionTuple(outputs.get("continuous_actions"), outputs.get("discrete_actions"))

    return act


def mean_return(task, player=None):
    """Of each agent's first episode on a built-in task, under an ONNX file, a function, or else at random."""
    totals, finished = collections.Counter(), {}
    with BuiltinEnvironment(task, seed=7, num_areas=16) as env:
        env.reset()
        ((name, spec),) = env.behavior_specs.items()
        player = player or (lambda agents: spec.action_spec.random_action(len(agents)))
        act, (agents, _) = player if callable(player) else onnx_player(player), env.get_steps(name)
        while len(finished) < len(agents):
            env.set_actions(name, act(agents))
            env.step()
            agents, ended = env.get_steps(name)
            for agent, step in ended.items():
                finished.setdefault(agent, totals[agent] + float(step.reward))
            totals.update(dict(zip(agents, agents.reward.tolist(), strict=True)))
    return np.mean(list(finished.values()))
