"""Playing a JAX task for a fixed number of steps, as a pure function that compiles whole and passes through `vmap`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.batch import Batch, Decision, Outcomes
from jaxagents.algos.overrides import call_act
from jaxagents.data.endings import ending_flags
from jaxagents.drivers.device.groups import mates_total, plays_on, with_mates
from jaxagents.env.task import Outcome, Samplers, Scene, SceneState, View
from jaxagents.metrics.statistics import Episodes
from jaxagents.nets.actor import Policy, blank_memory
from jaxagents.specs import ActionTuple, Array


class Team(NamedTuple):
    """What is fixed about the agents that one behavior has on one team."""

    algorithm: Any
    time_horizon: int
    group_size: int  # It is 1 if they form no groups.


class TeamState(NamedTuple):
    """Each array is [B, ...], and is of the episodes in progress."""

    totals: Episodes
    mate_reward: Array  # Also a total, and zero unless the algorithm needs mates.
    memory: Any  # Or None.


class PlayState(NamedTuple):
    scene: SceneState
    teams: dict[str, TeamState]
    key: jax.Array


class Trace(NamedTuple):
    """What a rollout shows the statistics. Unless a comment says otherwise, each is [T, B]."""

    valid: Array
    ended: Array
    totals: Episodes
    mate_reward: Array
    entropy: Array
    final_reward: Array  # Own plus group, of that step alone.
    interrupted: Array
    group_ended: Array  # No mate plays on.
    finite: Any = None  # [sensors + 2, B]: each agent's observations throughout, its rewards and its group rewards.
    rewards: Any = None  # [T, B, K], if there are other streams than the scene's.
    gradient_steps: Any = 0  # One number.
    glimpse: Any = None


class Played(NamedTuple):
    """One team's steps. The batch holds the actor's memory from before every row, [T, B, M]."""

    batch: Batch
    trace: Trace
    env_action: ActionTuple


def begin(scene: Scene, teams: Mapping[str, Team], key: jax.Array, samplers: Samplers | None) -> PlayState:
    """Begins a new episode in every arena."""
    key, scene_key = jax.random.split(key)
    arenas = scene.reset(scene_key, samplers)
    states = {}
    for name, team in teams.items():
        zeros = jnp.zeros(len(arenas.present[name]))
        states[name] = TeamState(Episodes(zeros, zeros, zeros), zeros, blank_memory(team.algorithm.actor, len(zeros)))
    return PlayState(arenas, states, key)


def play(
    scene: Scene,
    teams: Mapping[str, Team],
    policies: Mapping[str, Sequence[Policy]],
    progress: Mapping[str, Any],
    state: PlayState,
    length: int,
) -> tuple[PlayState, dict[str, Played]]:
    """Plays so many steps. A team that has several policies plays each for an equal part of them, in order."""
    stacked = {name: jax.tree.map(lambda *x: jnp.stack(x), *own) for name, own in policies.items() if len(own) > 1}

    def policy_at(name: str, time: jax.Array) -> Policy:
        if name not in stacked:
            return policies[name][0]
        return jax.tree.map(lambda x: x[time * len(x) // length], stacked[name])

    def step(state: PlayState, time: jax.Array) -> tuple[PlayState, dict[str, Played]]:
        key, *act_keys = jax.random.split(state.key, 1 + len(teams))
        views = scene.observe(state.scene)
        decisions = {}
        for (name, team), act_key in zip(teams.items(), act_keys, strict=True):
            _, memory = _memory_before(state.teams[name])
            inputs = policy_at(name, time), *views[name], act_key, memory
            decisions[name] = call_act(team.algorithm.act, *inputs, progress=progress[name])
        actions = {name: decision.env_action for name, decision in decisions.items()}
        arenas, outcomes, last_views = scene.step(state.scene, actions)
        states = {}
        played = {}
        for name, team in teams.items():
            seen = state.scene.present[name], views[name], decisions[name], outcomes[name], last_views[name]
            states[name], played[name] = _follow(team, state.teams[name], *seen)
        return PlayState(arenas, states, key), played

    state, played = jax.lax.scan(step, state, jnp.arange(length))
    return state, {name: _completed(team, played[name]) for name, team in teams.items()}


def joined(parts: Sequence[Played]) -> Played:
    """Puts the agents of several teams side by side."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *x: jnp.concatenate(x, axis=1) if jnp.ndim(x[0]) else x[0], *parts)


def _memory_before(state: TeamState) -> tuple[Any, Any]:
    """Returns where an episode begins, and the memory with which to act. Both are None without a memory."""
    if state.memory is None:
        return None, None
    first = state.totals.length == 0
    return first, jnp.where(first[:, None], 0, state.memory)


def _follow(
    team: Team, state: TeamState, valid: Array, view: View, decision: Decision, outcome: Outcome, last_view: View
) -> tuple[TeamState, Played]:
    needs = team.algorithm.batch_needs
    reward = jnp.float32(outcome.reward)
    group_reward = jnp.zeros_like(reward) if outcome.group_reward is None else jnp.float32(outcome.group_reward)
    totals = jax.tree.map(jnp.add, state.totals, Episodes(reward, group_reward, valid))
    ended = outcome.terminated | outcome.truncated
    group_ended = ~plays_on(valid & ~ended, team.group_size)
    return_goes_on = outcome.truncated | ~group_ended if needs.mates else outcome.truncated
    terminated, truncated = ending_flags(ended, return_goes_on, totals.length % team.time_horizon == 0)
    followed = Outcomes(last_view.obs, reward, group_reward, terminated, truncated)
    mate_total = state.mate_reward
    if needs.mates:
        followed = followed.replace(mate_reward=valid * mates_total(reward, team.group_size))
        mate_total = mate_total + followed.mate_reward
    if needs.next_action_mask:
        followed = followed.replace(next_action_mask=last_view.action_mask & ~ended[:, None])

    first, memory = _memory_before(state)
    batch = Batch(*view, decision.action, decision.log_prob, valid, followed, first=first, memory=memory)
    trace = Trace(
        valid, ended, totals, mate_total, decision.entropy, reward + group_reward, outcome.truncated, group_ended
    )
    open_totals, open_mate_total = jax.tree.map(lambda total: jnp.where(ended, 0, total), (totals, mate_total))
    return TeamState(open_totals, open_mate_total, decision.memory), Played(batch, trace, decision.env_action)


def _completed(team: Team, played: Played) -> Played:
    batch, trace, env_action = played
    outcomes = batch.outcomes
    sensors = zip(batch.obs, outcomes.next_obs, strict=True)
    finite = [_all_finite(obs) & _all_finite(next_obs) for obs, next_obs in sensors]
    finite += [_all_finite(outcomes.reward), _all_finite(outcomes.group_reward)]
    if team.algorithm.batch_needs.mates:
        batch = with_mates(batch, trace.ended, team.group_size)
    return Played(batch, trace._replace(finite=jnp.stack(finite), gradient_steps=0), env_action)


def _all_finite(values: Array) -> jax.Array:
    """Returns [B] booleans for `values` [T, B, ...]."""
    return jnp.isfinite(values).all(axis=(0, *range(2, values.ndim)))
