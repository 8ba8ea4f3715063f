"""One behavior in one run. Both drivers report to it, and it tells its learner, step counter, saver and metrics."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.learning import LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.data.demonstrations import load_demonstrations
from jaxagents.findings.transitions import Transitions
from jaxagents.findings.watch import Watch
from jaxagents.log import logger
from jaxagents.metrics.behavior_metrics import BehaviorMetrics
from jaxagents.metrics.sinks import Sink
from jaxagents.metrics.statistics import Episodes, Statistics
from jaxagents.metrics.timers import Timers
from jaxagents.results.best import LearnerAtStep
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import RunFolder, run_folder
from jaxagents.results.newest import SavedBehaviors
from jaxagents.results.notes import (
    EPISODE_LENGTH,
    IMPORTED,
    LESSONS,
    ON_TARGET,
    POOL,
    UNEXPORTABLE,
    UNITY_PACKAGE,
)
from jaxagents.results.start import Start, shared_start, starting_point
from jaxagents.runtime import seeds
from jaxagents.runtime.cluster import Cluster
from jaxagents.runtime.compiled import call, call_once
from jaxagents.selfplay.pool import Pool
from jaxagents.specs import BehaviorSpec
from jaxagents.training.assemble import assemble, follows_episodes
from jaxagents.training.auto.rules import Population
from jaxagents.training.budget import BufferDemand, require_room_for_networks
from jaxagents.training.curriculum import Curriculum, Standing
from jaxagents.training.learner import Learner
from jaxagents.training.saver import Saver
from jaxagents.training.steps import StepCounter
from jaxagents.training.stored_algorithm import algorithm_notes, export_fault
from jaxagents.training.update_schedule import UpdateSchedule

_FIRST_REPLAY_STEPS = 5000


class RunContext(NamedTuple):
    """What all behaviors of a run share."""

    settings: RunSettings
    timers: Timers
    curriculum: Curriculum
    cluster: Cluster
    saved: SavedBehaviors | None  # Only process 0 of a resumed run has this.
    unity_package: str | None


class FirstUpdate(NamedTuple):
    """Where a behavior stood after its first update, which includes compiling."""

    gradient_steps: int
    seconds: dict[str, float]  # By timer.


class Behavior:
    """Making one loads and checks, but writes nothing until `open`."""

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        run: RunContext,
        *,
        population: Population | None,
    ) -> None:
        """`population` is None if no scene is played."""
        self.name = name
        self.spec = spec
        self.settings = settings
        self._run = run
        flags = run.settings.checkpoint_settings
        recipe = assemble(name, spec, settings)
        start = self._find_start(recipe.algorithm)
        if start.initialized and not (start.imported or recipe.algorithm.on_policy or flags.inference):
            recipe = recipe._replace(update_schedule=self._with_first_replay(recipe.update_schedule))
        resumed = start.resumed
        self._resumed = bool(resumed)
        notes = resumed.notes if resumed else {}
        self._unity_package = run.unity_package or notes.get(UNITY_PACKAGE)

        self.steps = StepCounter(settings, resumed.step if resumed else 0, inference=flags.inference)
        self._stop_if_on_target(notes.get(ON_TARGET))
        demonstrations = {}
        if population is not None and self.steps.training:
            demonstrations = load_demonstrations(name, spec, settings, run.settings.env_settings.float_image_order)
        self.learner = Learner(name, recipe, settings, start, demonstrations)
        self.pool = self._make_pool(resumed)
        self.unexportable = export_fault(recipe.algorithm, self.learner.state.policy)
        if self.unexportable and not flags.inference:
            logger.warning(f"{name} will train, but write no model. {self.unexportable}")

        extrinsic = settings.reward_signals.get("extrinsic")
        statistics = Statistics(run.curriculum.enrol(name, self._standing))
        self.metrics = BehaviorMetrics(
            name, statistics, run.timers, recipe.algorithm.streams, extrinsic.strength if extrinsic else None
        )
        self.saver = Saver(
            name,
            settings,
            run_folder(flags),
            self.learner,
            self.steps,
            self.pool,
            self._notes,
            earlier_reward=resumed.reward if resumed else None,
            writes=run.cluster.leads and not flags.inference,
        )
        self.watch: Watch | None = None
        if population is not None and self.steps.training and run.cluster.leads:
            self.watch = Watch(
                name,
                spec,
                settings,
                agents=population.agents,
                training=True,
                untrained=not (resumed or settings.init_path or flags.initialize_from),
                has_parameters=bool(run.settings.environment_parameters),
                competes=population.competes,
                first_step=self.step,
            )
        self.first_update: FirstUpdate | None = None
        self._warned_of_group_rewards = False

    @property
    def algorithm(self) -> Any:
        return self.learner.algorithm

    @property
    def step(self) -> int:
        return self.steps.step

    @property
    def training(self) -> bool:
        return self.steps.training

    @property
    def threaded(self) -> bool:
        """Whether it learns in the background. Several hosts cannot, as they must enter collectives in one order."""
        return self.settings.threaded and self._run.cluster.size == 1

    @property
    def ended_before_first_update(self) -> bool:
        """Whether it set out to train, and has taken no gradient step since."""
        return self.steps.trains_at(self.steps.first_step) and not self.first_update

    @property
    def steps_to_watch(self) -> int:
        """The length of the stretch that `watch` wants now, or 0."""
        return self.watch.wanted_steps(self.step) if self.watch and self.training else 0

    def learner_now(self) -> LearnerAtStep:
        return LearnerAtStep(self.learner.state, self.step, self.learner.gradient_steps)

    def buffer_demand(self, agents: int) -> BufferDemand:
        schedule = self.learner.update_schedule
        return BufferDemand(self.name, self.algorithm, schedule, self.settings.max_steps, agents, self.threaded)

    def generator(self, purpose: str, *, per_host: bool = False) -> np.random.Generator:
        """Returns random numbers that depend on the seed, the behavior, the purpose and the present step."""
        return seeds.generator_for(self._seed, self.name, self._purpose(purpose, per_host), self.step)

    def key(self, purpose: str, *, per_host: bool = False) -> jax.Array:
        """Returns a JAX key that depends on the same as `generator`."""
        return seeds.key_for(self._seed, self.name, self._purpose(purpose, per_host), self.step)

    def open(self, folder: RunFolder, callbacks: Sink) -> None:
        """Opens the behavior's folder and writes its first checkpoint. Only process 0 calls it."""
        self.metrics.open(self._metrics_folder(folder), self.step, dump_yaml(self.settings.model_dump()), callbacks)
        self.saver.open(resumed=self._resumed)

    @property
    def files_are_gone(self) -> bool:
        return self.metrics.files_are_gone or self.saver.files_are_gone

    def write_again(self, folder: RunFolder) -> None:
        """Writes the summaries, a checkpoint and the best into `folder`, after the old one was deleted."""
        self.metrics.write_again(self._metrics_folder(folder))
        self.saver.write_again(folder)

    def record_episodes(
        self, episodes: Episodes, mate_reward: np.ndarray | int = 0, played_by: LearnerAtStep | None = None
    ) -> None:
        """Notes episodes that have ended. Unless `played_by` says otherwise, the present policy played them."""
        self.metrics.record_episodes(episodes, mate_reward)
        returns = (episodes.reward + episodes.group_reward).tolist()
        self.learner.episode_length = self.learner.episode_length.added(episodes=len(returns))
        lessons = self._run.curriculum.notes()
        mean = self.saver.add_returns(returns, played_by or self.learner_now(), lessons)
        if self.watch and self.training:
            self.watch.add_episodes(self.step, episodes, lessons)
        if self._stop_if_on_target(mean):
            logger.info(f"{self.name} has reached target_return, with a mean of {mean:.3f}, so it stops training.")
        if not self._warned_of_group_rewards and episodes.group_reward.any():
            self._warned_of_group_rewards = True
            if not self.algorithm.batch_needs.mates:
                logger.warning(
                    f"{self.name} gets group rewards, which are added to each member's own. "
                    "'trainer_type: poca' is made for groups."
                )

    def record_stretch(self, steps: Transitions, agents: int = 0) -> None:
        """Takes the steps that `steps_to_watch` has asked for, and the number of agents if that can change."""
        assert self.watch
        self.watch.add_steps(self.step, steps, agents)

    def record_update(self, state: LearnerState, metrics: Mapping[str, Any], gradient_steps: int) -> None:
        """Takes the result of a round of learning."""
        values = {tag: float(value) for tag, value in metrics.items()}
        self.metrics.record_update(values)
        self.learner.accept(state, values, gradient_steps)
        if gradient_steps and self.watch:
            self.watch.evidence.add_update(values)
        if gradient_steps and not self.first_update:
            self.first_update = FirstUpdate(self.learner.gradient_steps, self._run.timers.seconds)

    def advance(self, steps: int) -> None:
        """Counts steps, and writes a summary on passing a multiple of `summary_freq`."""
        self.learner.episode_length = self.learner.episode_length.added(steps=steps)
        summary_step = self.steps.advance(steps)
        if summary_step is None:
            return
        self.metrics.record_gammas(self.learner.coefficients(self.step).gamma, follows_episodes(self.settings))
        curriculum = self._run.curriculum
        for parameter, lesson in curriculum.lessons.items():
            self.metrics.statistics.add(f"Environment/Lesson Number/{parameter}", lesson)
        summary = self.metrics.summarize(summary_step, training=self.steps.trains_at(summary_step))
        curriculum.report(self.name, summary)

    @property
    def _seed(self) -> int:
        return self._run.settings.env_settings.seed

    def _purpose(self, purpose: str, per_host: bool) -> str:
        host = self._run.cluster.index
        return f"{purpose} {host}" if per_host and host else purpose

    def _with_first_replay(self, schedule: UpdateSchedule) -> UpdateSchedule:
        """Trained critics would overfit a replay of a few steps, and lead the actor astray."""
        steps = min(_FIRST_REPLAY_STEPS, self.settings.max_steps // 5)
        if steps <= schedule.buffer_init_steps:
            return schedule
        logger.info(f"{self.name} fills its replay for {steps:,} steps before it learns, so that its skill is safe.")
        return schedule._replace(buffer_init_steps=steps)

    def _find_start(self, algorithm: Algorithm) -> Start:
        key = seeds.key_for(self._seed, self.name, "init", 0)
        require_room_for_networks(self.name, call.result_shapes(algorithm.init, key))
        fresh = call_once(algorithm.init, key)

        def find() -> Start:
            return starting_point(self.name, algorithm.actor, fresh, self.settings, self._run.settings, self._run.saved)

        return shared_start(self._run.cluster, find, algorithm.actor, fresh)

    def _make_pool(self, resumed: Checkpoint | None) -> Pool | None:
        had_pool = resumed is not None and POOL in resumed.notes
        if not self.settings.self_play:
            if had_pool:
                logger.warning(f"{self.name} no longer has self_play, so new checkpoints will not keep its snapshots.")
            return None
        pool = Pool(self.settings.self_play, self.learner.state.policy, self.step)
        if resumed and had_pool:
            pool.restore(resumed)
        return pool

    def _stop_if_on_target(self, mean_return: float | None) -> bool:
        """A return counts toward `target_return` only in the curriculum's last lessons."""
        return self._run.curriculum.finished and self.steps.stop_if_on_target(mean_return)

    def _metrics_folder(self, folder: RunFolder) -> Path:
        flags = self._run.settings.checkpoint_settings
        return folder.summaries(self.name, watching=flags.resume and flags.inference)

    def _standing(self) -> Standing:
        return Standing(self.step / max(self.settings.max_steps, 1), self.pool.rating.elo if self.pool else None)

    def _notes(self) -> dict[str, Any]:
        """Returns the notes of a checkpoint that is written now. `results/notes.py` says what each means."""
        notes = {
            **algorithm_notes(self.algorithm, self.settings.trainer_type),
            LESSONS: self._run.curriculum.notes(),
            UNEXPORTABLE: self.unexportable,
            IMPORTED: self.learner.imported or None,
            POOL: self.pool.notes() if self.pool else None,
            UNITY_PACKAGE: self._unity_package,
            EPISODE_LENGTH: list(self.learner.episode_length) if any(follows_episodes(self.settings)) else None,
            ON_TARGET: self.steps.target_reached_with,
        }
        return {key: note for key, note in notes.items() if note is not None}
