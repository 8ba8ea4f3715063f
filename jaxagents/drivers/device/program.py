"""One rollout of all teams, and a round of learning for each behavior, as a single program."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.drivers.device import rollout
from jaxagents.drivers.device.glimpse import Glimpse
from jaxagents.drivers.device.learning import DeviceLearning, Kept, OnPolicyLearning, ReplayLearning
from jaxagents.drivers.device.rollout import Played, PlayState, Team, Trace
from jaxagents.env.source import split_team
from jaxagents.env.task import Samplers, Scene
from jaxagents.nets.actor import Policy
from jaxagents.runtime.data_parallel import DataParallel
from jaxagents.specs import Array
from jaxagents.training.update_schedule import UpdateSchedule


class RolloutState(NamedTuple):
    """What carries over from one rollout to the next."""

    play: PlayState
    kept: dict[str, Kept]  # By behavior.


class RoundInputs(NamedTuple):
    """What a rollout is played with. All but the opponents are by behavior."""

    states: dict[str, LearnerState]
    coefficients: dict[str, Any]
    progress: dict[str, Any]
    opponents: dict[str, tuple[Policy, ...]]  # By team. Each plays an equal part of the rollout.


class Iteration(NamedTuple):
    """The result of one rollout. A behavior has a trace if it played its present policy, and a state if it learnt."""

    states: dict[str, LearnerState]
    rollout: RolloutState
    traces: dict[str, Trace]
    metrics: dict[str, Metrics]
    opponents: dict[str, Trace]  # By team.


def teams_by_behavior(scene: Scene) -> dict[str, tuple[str, ...]]:
    teams = scene.task.behaviors
    names = dict.fromkeys(split_team(team)[0] for team in teams)
    return {name: tuple(team for team in teams if split_team(team)[0] == name) for name in names}


def learning_for(
    scene: Scene,
    name: str,
    algorithm: Any,
    schedule: UpdateSchedule,
    max_steps: int,
    *,
    self_play: bool = False,
    data_parallel: DataParallel | None = None,
) -> DeviceLearning:
    teams = teams_by_behavior(scene)[name]
    agents = (max if self_play else sum)(map(scene.agents, teams))
    if not algorithm.on_policy:  # The whole ring is allocated at once.
        schedule = schedule._replace(buffer_size=min(schedule.buffer_size, max(max_steps, 1)))
    kind = OnPolicyLearning if algorithm.on_policy else ReplayLearning
    return kind(name, algorithm, schedule, teams, agents, self_play, data_parallel or DataParallel())


@dataclass(frozen=True)
class DeviceProgram:
    """The static part of a run. Each `learning_team` and each set of `idle` behaviors is compiled once."""

    scene: Scene
    behaviors: tuple[DeviceLearning, ...]
    learning_team: int | None = None  # In self-play.
    idle: frozenset[str] = frozenset()  # These behaviors play, but no longer learn.

    @property
    def on_several_devices(self) -> bool:
        return self.behaviors[0].data_parallel.mesh is not None

    @functools.cached_property
    def length(self) -> int:
        """The T of a rollout, which gives each behavior at least the rows that it wants, in whole sequences."""
        sequence = math.lcm(*(each.schedule.sequence_length for each in self.behaviors))
        return max(math.ceil(each.wanted_rows / (each.agents * sequence)) for each in self.behaviors) * sequence

    @property
    def rows(self) -> dict[str, int]:
        """Those of each behavior's batch."""
        return {each.name: self.length * each.agents for each in self.behaviors}

    @property
    def opponent_teams(self) -> list[str]:
        live = {team for each in self.behaviors for team in each.live_teams(self.learning_team)}
        return [team for team in self.scene.task.behaviors if team not in live]

    def start(self, key: jax.Array, samplers: Samplers | None = None) -> RolloutState:
        """Begins an episode in every arena, and makes the replays."""
        state = self._begin(key, samplers)
        kept = dict(state.kept)
        for behavior in self.behaviors:
            if isinstance(behavior, ReplayLearning) and behavior.name not in self.idle:
                like = jax.eval_shape(functools.partial(self._example, behavior), key, state.play)
                kept[behavior.name] = kept[behavior.name]._replace(replay=behavior.empty_replay(like))
        return state._replace(kept=kept)

    def restart(self, wanted: Array, state: RolloutState) -> RolloutState:
        """Drops the episodes in progress if `wanted`, which is one boolean. The replays are kept."""
        fresh = self._begin(state.play.key, state.play.scene.samplers)
        old = state._replace(kept={name: Kept(each.critic_memory) for name, each in state.kept.items()})
        play, kept = jax.tree.map(lambda new, old: jnp.where(wanted, new, old), fresh, old)
        for name, (_, replay) in state.kept.items():
            if replay:
                kept[name] = kept[name]._replace(replay=replay._replace(ring=replay.ring.unlinked(wanted)))
        return RolloutState(play, kept)

    def iterate(
        self, inputs: RoundInputs, state: RolloutState, demonstrations: Mapping[str, Demonstrations] | None = None
    ) -> Iteration:
        """Plays one rollout, and learns from it."""
        policies = {name: each.policy for name, each in inputs.states.items()}
        play, played = self.play(policies, inputs.opponents, inputs.progress, state.play)
        sound = jnp.all(jnp.array([each.trace.finite.all() for each in played.values()]))
        kept = dict(state.kept)
        states = {}
        traces = {}
        metrics = {}
        for behavior in self.behaviors:
            name = behavior.name
            if not (teams := behavior.live_teams(self.learning_team)):
                continue
            batch, traces[name], env_action = rollout.joined([played[team] for team in teams])
            if name in self.idle:
                continue
            given = inputs.coefficients[name], (demonstrations or {}).get(name)
            result, kept[name] = behavior.learn(inputs.states[name], kept[name], batch, sound, *given)
            states[name] = result.state
            metrics[name] = result.metrics
            glimpse = Glimpse.of(batch, env_action, traces[name].entropy, traces[name].totals.length)
            traces[name] = traces[name]._replace(
                rewards=result.rewards, gradient_steps=result.gradient_steps, glimpse=glimpse
            )
        states, state = self.behaviors[0].data_parallel.whole((states, RolloutState(play, kept)))
        return Iteration(states, state, traces, metrics, {team: played[team].trace for team in self.opponent_teams})

    def play(
        self,
        policies: Mapping[str, Policy],
        opponents: Mapping[str, tuple[Policy, ...]],
        progress: Mapping[str, Any],
        state: PlayState,
    ) -> tuple[PlayState, dict[str, Played]]:
        """Returns each team's steps. `policies` and `progress` are by behavior."""
        owners = {team: behavior.name for behavior in self.behaviors for team in behavior.teams}
        by_team = {team: opponents.get(team, (policies[name],)) for team, name in owners.items()}
        progress_by_team = {team: progress[name] for team, name in owners.items()}
        return rollout.play(self.scene, self._teams, by_team, progress_by_team, state, self.length)

    def with_lineup(self, learning_team: int | None, idle: frozenset[str]) -> "DeviceProgram":
        return dataclasses.replace(self, learning_team=learning_team, idle=idle)

    @functools.cached_property
    def _teams(self) -> dict[str, Team]:
        return {
            team: Team(behavior.algorithm, behavior.schedule.time_horizon, self.scene.group_size(team))
            for behavior in self.behaviors
            for team in behavior.teams
        }

    def _begin(self, key: jax.Array, samplers: Samplers | None) -> RolloutState:
        kept = {behavior.name: Kept(behavior.blank_critic_memory()) for behavior in self.behaviors}
        return RolloutState(rollout.begin(self.scene, self._teams, key, samplers), kept)

    def _example(self, behavior: DeviceLearning, key: jax.Array, state: PlayState) -> Any:
        """Returns a batch like those that the behavior learns from."""
        policies = {each.name: each.algorithm.init(key).policy for each in self.behaviors}
        _, played = self.play(policies, {}, dict.fromkeys(policies, 1.0), state)
        teams = behavior.live_teams(split_team(behavior.teams[0])[1])
        return rollout.joined([played[team] for team in teams]).batch
