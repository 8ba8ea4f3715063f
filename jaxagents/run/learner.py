"""One behavior in one run: its state, its step count, and what is due at which step. Both drivers use it."""

import collections
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxagents.algos.algorithm import Algorithm, Demonstrations
from jaxagents.algos.learning import SKIPPED, LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.env.unity.channels import StatsAggregationMethod
from jaxagents.errors import ExportError, JaxAgentsError
from jaxagents.export.model import to_onnx
from jaxagents.log import logger
from jaxagents.run import saving, seeds, start, statistics
from jaxagents.run.assemble import actor_share, assemble, coefficients_at
from jaxagents.run.background import Background
from jaxagents.run.best import Best, Moment, earlier_best
from jaxagents.run.budget import Demand, require_room_for_networks
from jaxagents.run.checkpoint import (
    IMPORTED,
    LESSONS,
    ON_TARGET,
    POOL,
    SIGNALS,
    TRAINER,
    UNEXPORTABLE,
    Checkpoint,
    to_arrays,
)
from jaxagents.run.cluster import Cluster
from jaxagents.run.collector import Episodes
from jaxagents.run.compiled import call_once
from jaxagents.run.curriculum import Curriculum, Standing
from jaxagents.run.divergence import DivergenceWatch
from jaxagents.run.episode_sums import EpisodeSums
from jaxagents.run.folder import write_atomically
from jaxagents.run.pool import Pool
from jaxagents.run.reporter import Reporter
from jaxagents.run.spread import Spread
from jaxagents.run.timers import Timers
from jaxagents.specs import BehaviorSpec


class Learner:
    """Building one loads and checks, but writes nothing until `open`."""

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        run: RunSettings,
        timers: Timers,
        curriculum: Curriculum,
        cluster: Cluster,
        spread: Spread,
    ) -> None:
        self.cluster, self.spread = cluster, spread
        self.threaded = settings.threaded and cluster.size == 1  # Hosts must enter their collectives in one order.
        self.name, self.spec, self.settings, self._curriculum = name, spec, settings, curriculum
        self.algorithm, self._schedule, self.pace = assemble(name, spec, settings)
        self._seed, self._timers = run.env_settings.seed, timers
        self.folder, self.inference = start.run_folder(run.checkpoint_settings), run.checkpoint_settings.inference
        self.step, self.gradient_steps, self._earlier_reward = 0, 0, None
        require_room_for_networks(name, call_once.eval_shape(self.algorithm, "init", self.key("init")))
        fresh, flags = call_once(self.algorithm, "init", self.key("init")), run.checkpoint_settings
        find = functools.partial(start.starting_point, name, self.algorithm.actor, fresh, settings, flags)
        state, resumed, self._imported = start.shared_start(cluster, find, self.algorithm.actor, fresh)
        self.saves = cluster.leads and not self.inference
        self.state: LearnerState = jax.device_put(state)
        self._watch, reached = DivergenceWatch(name, self.state), resumed.notes.get(ON_TARGET) if resumed else None
        self._on_target: float | None = reached if self._meets_target(reached) else None
        self._best, self._resumed = Best(settings.return_window, None), bool(resumed)
        if resumed:
            self.step, self.gradient_steps, self._earlier_reward = resumed.step, resumed.gradient_steps, resumed.reward
        self._first_step = self.step
        self.pool = Pool(settings.self_play, self.state.policy, self.step) if settings.self_play else None
        if resumed and POOL in resumed.notes:
            if self.pool:
                self.pool.restore(resumed)
            else:
                logger.warning(f"{name} no longer has self_play, so new checkpoints will not keep its snapshots.")
        self.unexportable = self._export_fault()
        if self.unexportable and not self.inference:
            logger.warning(f"{name} will train, but write no model. {self.unexportable}")
        self.statistics = statistics.Statistics(curriculum.enrol(name, self._standing))
        self._latest_returns: collections.deque[float] = collections.deque(maxlen=100)
        self._saved_step, self._saved_training = self.step, self.training
        self._written: tuple[int, int, dict[str, Any]] | None = None
        self.demonstrations: Demonstrations = {}
        self.scored_streams = [stream for stream in self.algorithm.streams if stream != "extrinsic"]  # Known only late.
        self._reward_sums = EpisodeSums(len(self.algorithm.signals))
        self.also_save: Callable[[], Callable[[], None]] | None = None  # It copies, and what it returns writes.
        self._writer, self.reporter = Background("saving"), Reporter(name, timers)
        self.warmed_up: tuple[int, dict[str, float]] | None = None  # Gradient steps and timers, after the first update.

    def demand(self, agents: int) -> Demand:
        return Demand(self.name, self.algorithm, self.pace, self.settings.max_steps, agents, self.threaded)

    def open(self, callback: statistics.Callback) -> None:
        """On the leader."""
        self.reporter.open(self.folder.behavior(self.name), self.step, dump_yaml(self.settings.model_dump()), callback)
        if self._resumed and self.saves:
            self._best = Best(self.settings.return_window, earlier_best(self.folder.best(self.name)))
        if not (self.inference or self.folder.latest(self.name).exists()):  # So that it can be resumed from any moment.
            write_atomically(self.folder.latest(self.name), self._checkpoint(self.now, None, self._notes()).to_bytes())

    def own(self, purpose: str) -> str:
        """For random numbers that should differ between hosts."""
        return f"{purpose} {self.cluster.index}" if self.cluster.index else purpose

    def generator(self, purpose: str) -> np.random.Generator:
        return seeds.generator_for(self._seed, self.name, purpose, self.step)

    def key(self, purpose: str) -> jax.Array:
        return seeds.key_for(self._seed, self.name, purpose, self.step)

    @property
    def training(self) -> bool:
        return self._trains_at(self.step)

    @property
    def now(self) -> Moment:
        return Moment(self.state, self.step, self.gradient_steps)

    @property
    def played_in_vain(self) -> bool:
        """Whether it set out to train, and has taken no gradient step since."""
        return self._trains_at(self._first_step) and not self.warmed_up

    @property
    def on_target(self) -> bool:
        return self._on_target is not None

    @property
    def missed_target(self) -> bool:
        return self.settings.target_return is not None and not self.on_target and not self.inference

    def coefficients(self, steps_ahead: int = 0) -> Any:
        coefficients = coefficients_at(self._schedule, self.settings, self.step + steps_ahead)
        if self._imported:
            share, rate = actor_share(self.algorithm, self.pace, self.gradient_steps), coefficients.cloning_rate
            return coefficients._replace(actor_share=share, cloning_rate=None if rate is None else rate * share)
        return coefficients

    def record_episodes(self, episodes: Episodes, mate_reward: np.ndarray | int = 0, by: Moment | None = None) -> None:
        """They were played `by` the learner as it is now, unless that is given."""
        self.statistics.add(statistics.REWARD, episodes.reward, StatsAggregationMethod.HISTOGRAM)
        self.statistics.add(statistics.LENGTH, episodes.length)
        if extrinsic := self.settings.reward_signals.get("extrinsic"):
            total = episodes.reward + episodes.group_reward + mate_reward
            self.statistics.add("Policy/Extrinsic Reward", extrinsic.strength * total)
        self._latest_returns.extend(episodes.reward.tolist())
        if self.training and len(episodes.reward):
            self._judge((episodes.reward + episodes.group_reward).tolist(), by or self.now)

    def record_rewards(self, agents: np.ndarray, paid: np.ndarray, begins: np.ndarray, ends: np.ndarray) -> None:
        """What the signals have `paid` [N, K]. See `EpisodeSums`."""
        if self.scored_streams:
            totals = self._reward_sums.add(agents, paid, begins, ends)
            for stream in self.scored_streams:
                self.statistics.observe(
                    f"Policy/{stream.capitalize()} Reward", totals[:, self.algorithm.streams.index(stream)]
                )

    def record_update(self, state: LearnerState, metrics: Mapping[str, Any], gradient_steps: int) -> None:
        values = {tag: float(value) for tag, value in metrics.items()}
        skipped, before, self.state = round(values.pop(SKIPPED, 0)), self.state, state
        self.gradient_steps += gradient_steps
        if gradient_steps and not self.warmed_up:
            self.warmed_up = self.gradient_steps, self._timers.seconds
        for tag, value in values.items():
            if math.isfinite(value):
                self.statistics.add(tag, value)
        if skipped:
            self.statistics.add(SKIPPED, skipped, StatsAggregationMethod.SUM)
        self._watch.see(before, gradient_steps, skipped)

    def advance(self, steps: int) -> None:
        """Counts steps, and writes a summary on passing a multiple of `summary_freq`."""
        before, every = self.step, self.settings.summary_freq
        self.step += steps
        if self.step // every > before // every:
            self._summarize(self.step // every * every)

    def save_if_due(self) -> None:
        """At each interval, and on finishing, since other behaviors may train on for long. Stepping does not wait."""
        every = self.settings.steps_between_checkpoints
        due = self._saved_training and (not self.training or self.step // every > self._saved_step // every)
        if due or self._writer.done:
            with self._timers("checkpoint"):
                self._writer.finish()
                if due:
                    self._begin_saving()

    def save(self) -> None:
        """Writes a checkpoint and a model, and any new best, on the leader and unless the run is inference."""
        with self._timers("checkpoint"):
            try:
                self._writer.finish()
            except (OSError, JaxAgentsError) as error:
                logger.warning(f"{error} Trying again.")
            self._begin_saving()
            self._writer.finish()

    def _begin_saving(self) -> None:
        notes, unsaved, best = self._notes(), self._best.unsaved, None
        self._saved_step, self._saved_training = self.step, self.training
        if not self.saves or self._written == (written := (self.step, self.gradient_steps, notes)):
            return
        reward = float(np.mean(self._latest_returns)) if self._latest_returns else self._earlier_reward
        latest = self._checkpoint(self.now._replace(state=self._watch.trusted(self.state)), reward, notes)
        if unsaved:
            moment, mean, own = unsaved
            best = self._checkpoint(moment, mean, {key: notes[key] for key in notes if key != POOL} | own)
        write_more = self.also_save and self.also_save()

        def write() -> None:
            saving.save(self.folder, latest, best, self.settings.keep_checkpoints)
            if write_more:
                write_more()

        def note(_: None) -> None:
            self._written = written
            if self._best.unsaved is unsaved:
                self._best.unsaved = None

        self._writer.start(write, note)

    def _trains_at(self, step: int) -> bool:
        return not self.inference and not self.on_target and step <= self.settings.max_steps

    def _notes(self) -> dict[str, Any]:
        optional = {UNEXPORTABLE: self.unexportable, IMPORTED: self._imported, POOL: self.pool and self.pool.notes()}
        return {
            TRAINER: self.settings.trainer_type,
            LESSONS: self._curriculum.notes(),
            SIGNALS: sorted(self.algorithm.streams),
            **{key: value for key, value in optional.items() if value},
            **({} if self._on_target is None else {ON_TARGET: self._on_target}),
        }

    def _checkpoint(self, moment: Moment, reward: float | None, notes: dict[str, Any]) -> Checkpoint:
        arrays = to_arrays(moment.state) | (self.pool.arrays() if self.pool and POOL in notes else {})
        return Checkpoint(self.name, moment.step, moment.gradient_steps, reward, self.algorithm.actor, arrays, notes)

    def _judge(self, returns: list[float], acting: Moment) -> None:
        if self._watch.failing:
            return
        mean = self._best.see(returns, acting, self._curriculum.notes(), self._standing().elo)
        if self._meets_target(mean):
            logger.info(f"{self.name} has reached target_return, with a mean of {mean:.3f}, so it stops training.")
            self._on_target = mean

    def _meets_target(self, mean: float | None) -> bool:
        target = self.settings.target_return
        return mean is not None and target is not None and mean >= target and self._curriculum.finished

    def _export_fault(self) -> str | None:
        if type(self.algorithm).act is not Algorithm.act:
            return f"{type(self.algorithm).__name__} has its own act, which cannot be exported to ONNX."
        try:
            to_onnx(self.algorithm.actor, self.state.policy)
        except ExportError as error:
            return str(error)
        return None

    def _standing(self) -> Standing:
        return Standing(self.step / max(self.settings.max_steps, 1), self.pool.rating.elo if self.pool else None)

    def _summarize(self, step: int) -> None:
        for parameter, lesson in self._curriculum.lessons.items():
            self.statistics.add(f"Environment/Lesson Number/{parameter}", lesson)
        self._curriculum.report(self.name, self.reporter.write(step, self.statistics, self._trains_at(step)))
