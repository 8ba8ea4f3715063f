"""The trials of a study, and the reruns of its leaders. Optuna chooses, prunes and stores them."""

import contextlib
import math
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from typing import Any

import optuna
import psutil
import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from jaxagents.errors import ConfigError, JaxAgentsError
from jaxagents.log import logger
from jaxagents.results.study import Finalist, State, Study, Trial, write_study
from jaxagents.tuning.plan import Plan
from jaxagents.tuning.space import draw, whole_keys
from jaxagents.tuning.trial import PARTS
from jaxagents.tuning.workers import Outcome, Workers
from jaxagents.wording import number

LEADERS = 2
_STORAGE_VERSION = 1
_RANDOM_TRIALS = 5
_HOPELESS_CRASHES = 3
_FIRST_PART_TO_PRUNE = 6
_FRESH_SEEDS = 100_000  # The reruns' seeds lie so far beyond the trials'.
_STATES: dict[TrialState, State] = {
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "stopped early",
    TrialState.FAIL: "interrupted",
    TrialState.RUNNING: "running",
}
# The attributes that we give Optuna's trials.
_IS_START = "is_start"
_SETTINGS = "settings"
_OWNER = "owner"
_ERROR = "error"
_VOID_TRIALS = "void_trials"  # Of the study.


@contextlib.contextmanager
def open_study(plan: Plan, storage: str | None, seed: int) -> Iterator[optuna.Study]:
    """Creates or resumes it. Without a `storage`, that is an SQLite file in its folder."""
    plan.folder.mkdir(parents=True, exist_ok=True)
    file = plan.folder.absolute() / "study.db"
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with contextlib.ExitStack() as closing:
        closing.callback(optuna.logging.set_verbosity, verbosity)
        try:
            database = optuna.storages.RDBStorage(
                storage or sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()
            )
            closing.callback(database.engine.dispose)
            closing.callback(database.remove_session)
            study = optuna.create_study(
                storage=database,
                study_name=plan.settings({}).checkpoint_settings.run_id,
                direction="maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=_FIRST_PART_TO_PRUNE),
                load_if_exists=True,
            )
            agree(study, "format_version", _STORAGE_VERSION, "was begun by another version of jaxagents")
            premises = plan.premises
            before = study.user_attrs.get("premises", premises)
            changed = [key for key in before | premises if before.get(key) != premises.get(key)]
            agree(study, "premises", premises, f"was begun with other settings: {', '.join(changed[:5])}")
            if "seed" not in study.user_attrs:
                study.set_user_attr("seed", seed)
            elif plan.settings({}).env_settings.seed not in (-1, study.user_attrs["seed"]):
                logger.warning(f"No effect on a study that has begun, with seed {study.user_attrs['seed']}: --seed.")
            # Machines that share a study must not draw the same settings.
            sampler_seed = None if storage else study.user_attrs["seed"] + len(study.trials)
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=sampler_seed)
            yield study
        except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError, ImportError) as error:
            place = "--storage" if storage else file
            cause = str(error).partition("\n")[0]
            raise JaxAgentsError(f"Cannot keep the study in {place}: {cause}. Check it, and its driver.") from None


def agree(study: optuna.Study, key: str, value: Any, otherwise: str) -> None:
    """Records something on which all of a study's scores depend, or raises if it was different."""
    if study.user_attrs.get(key, value) != value:
        raise ConfigError(f"The study {study.study_name!r} {otherwise}. Undo the change, or choose another --run-id.")
    study.set_user_attr(key, value)


class Search:
    """The workers' threads share it, and take turns at the study."""

    def __init__(self, plan: Plan, study: optuna.Study, workers: Workers, reruns: int) -> None:
        self._plan = plan
        self._study = study
        self._workers = workers
        self._reruns = reruns
        self._seed: int = study.user_attrs["seed"]
        self._lock = threading.RLock()
        self._crashes: int | None = 0  # In this sitting. It becomes None once a trial has not crashed.

    def run_trials(self, trials: int | None, deadline: float) -> None:
        """Runs until the study has so many, or until the reruns need the time that is left."""
        self._take_over_abandoned()
        if not any(each.user_attrs.get(_IS_START) and self._counts(each) for each in self._study.trials):
            self._study.enqueue_trial({}, {_IS_START: True})

        def work(slot: int) -> None:
            while trial := self._next_trial(trials, deadline):
                self._run_trial(trial, slot)

        self._workers.in_each_slot(work)

    @property
    def others_are_running(self) -> bool:
        return bool(self._study.get_trials(states=[TrialState.RUNNING]))

    def rerun_leaders(self) -> None:
        """The best trials were partly lucky, so they and the start are trained again on the same fresh seeds."""
        leaders = self._leaders()
        due = [(each, i) for each in leaders for i in range(self._reruns) if self._rerun_score(each, i) is None]
        if due:
            logger.info(f"Rerunning trials {', '.join(str(each.number) for each in leaders)} on fresh seeds.")

        def work(slot: int) -> None:
            while True:
                with self._lock:
                    if not due:
                        return
                    trial, index = due.pop(0)
                name = _rerun_name(trial, index)
                outcome = self._train(name, trial.user_attrs[_SETTINGS], _FRESH_SEEDS + index, slot)
                with self._lock:
                    self._study.set_user_attr(name, outcome.score)
                    _announce(f"Rerun {index + 1} of trial {trial.number}", outcome, {})

        self._workers.in_each_slot(work)

    def summary(self, *, is_over: bool = False) -> Study:
        """Returns what is known, and writes it to the folder."""
        with self._lock:
            trials = [self._describe(each) for each in self._study.trials if each.state != TrialState.WAITING]
            finalists = []
            for leader in self._leaders() if is_over else ():
                scores = (self._rerun_score(leader, index) for index in range(self._reruns))
                if known := [score for score in scores if score is not None]:
                    finalists.append(Finalist(leader.number, leader.user_attrs[_SETTINGS], known))
            # Settings that crash on some seeds come last, and the start comes first among equals.
            finalists.sort(key=lambda each: (-len(each.scores), -each.mean))
            study = Study(self._plan.behavior, self._plan.measure, trials, finalists)
            write_study(self._plan.folder, study)
            return study

    def _next_trial(self, trials: int | None, deadline: float) -> optuna.Trial | None:
        with self._lock:
            begun = [each for each in self._study.trials if each.state != TrialState.WAITING]
            counted = [each for each in begun if self._counts(each)]
            seconds = [
                each.duration.total_seconds() for each in begun if each.state == TrialState.COMPLETE and each.duration
            ]
            rounds_left = 1 + math.ceil((1 + LEADERS) * self._reruns / self._workers.count)
            out_of_time = time.monotonic() + rounds_left * statistics.fmean(seconds or [0]) > deadline
            if (trials is not None and len(counted) >= trials) or (out_of_time and len(counted) > 1):
                return None
            trial = self._study.ask()
            trial.set_user_attr(_OWNER, _owner(psutil.Process()))
            space = self._plan.space
            is_start = trial.user_attrs.get(_IS_START)
            trial.set_user_attr(_SETTINGS, {} if is_start else draw(trial, space, whole_keys(space, self._plan.chosen)))
            return trial

    def _run_trial(self, trial: optuna.Trial, slot: int) -> None:
        settings = trial.user_attrs[_SETTINGS]
        reported = set()

        def goes_on(part: int, value: float) -> bool:
            if part in reported or not math.isfinite(value):
                return True
            reported.add(part)
            with self._lock:
                trial.report(value, part)
                return not (settings and part < PARTS - 2 and trial.should_prune())

        try:
            outcome = self._train(f"trial-{trial.number}", settings, trial.number, slot, goes_on)
        except BaseException:
            with self._lock:
                self._queue_again(self._study.trials[trial.number])
                self.summary()
            raise
        with self._lock:
            if outcome.error:
                trial.set_user_attr(_ERROR, outcome.error)
            # A crash counts as pruned, since Optuna ignores a failed trial, and would try its settings again.
            self._study.tell(trial, outcome.score, TrialState.PRUNED if outcome.score is None else None)
            _announce(f"Trial {trial.number}" + ("" if settings else ", the config as it stands,"), outcome, settings)
            self.summary()
            self._crashes = self._crashes + 1 if outcome.error and self._crashes is not None else None
            if self._crashes == _HOPELESS_CRASHES and not self._study.get_trials(states=[TrialState.COMPLETE]):
                self._study.set_user_attr(_VOID_TRIALS, len(self._study.trials))
                raise JaxAgentsError("Every trial so far has crashed. Mend that, and run the same command again.")

    def _train(self, name: str, settings: dict[str, Any], seed: int, slot: int, *goes_on: Any) -> Outcome:
        try:
            job = self._plan.job(name, settings, self._seed + seed, slot)
        except ConfigError as error:  # Values that are fine alone may not go together.
            return Outcome(error=str(error))
        return self._workers.run(job, *goes_on)

    def _take_over_abandoned(self) -> None:
        """Only the machine that ran a trial can tell that its process has gone."""
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            if (owner := trial.user_attrs.get(_OWNER)) and owner[0] != socket.gethostname():
                continue
            with contextlib.suppress(psutil.Error):
                if owner and _is_alive(owner):
                    continue
            self._queue_again(trial)

    def _queue_again(self, trial: FrozenTrial) -> None:
        self._study.tell(trial.number, state=TrialState.FAIL)
        self._study.enqueue_trial(trial.params, {_IS_START: trial.user_attrs.get(_IS_START, False)})

    def _leaders(self) -> list[FrozenTrial]:
        """Returns the start, and then the best of the others. Of trials with equal settings, one stands for all."""
        ended = [each for each in self._study.trials if each.state.is_finished() and self._counts(each)]
        starts = [each for each in ended if each.user_attrs.get(_IS_START)]
        others = [each for each in ended if each.state == TrialState.COMPLETE and not each.user_attrs.get(_IS_START)]
        distinct: dict[str, FrozenTrial] = {}
        for each in starts[:1] + sorted(others, key=lambda each: -each.values[0]):
            with contextlib.suppress(ConfigError):
                distinct.setdefault(self._plan.settings(each.user_attrs[_SETTINGS]).model_dump_json(), each)
        return list(distinct.values())[: len(starts[:1]) + LEADERS]

    def _counts(self, trial: FrozenTrial) -> bool:
        """One that was interrupted does not, nor one that crashed in a sitting in which all did."""
        is_void = _ERROR in trial.user_attrs and trial.number < self._study.user_attrs.get(_VOID_TRIALS, 0)
        return trial.state != TrialState.FAIL and not is_void

    def _rerun_score(self, trial: FrozenTrial, index: int) -> float | None:
        return self._study.user_attrs.get(_rerun_name(trial, index))

    def _describe(self, trial: FrozenTrial) -> Trial:
        steps = self._plan.chosen.max_steps
        return Trial(
            number=trial.number,
            state="crashed" if _ERROR in trial.user_attrs else _STATES[trial.state],
            settings=trial.user_attrs.get(_SETTINGS, {}),
            score=trial.value if trial.state == TrialState.COMPLETE else None,
            curve=[(part * steps // PARTS, value) for part, value in sorted(trial.intermediate_values.items())],
            error=trial.user_attrs.get(_ERROR),
        )


def _owner(process: psutil.Process) -> list[Any]:
    return [socket.gethostname(), process.pid, process.create_time()]


def _is_alive(owner: list[Any]) -> bool:
    """The system may have given its number to a later process."""
    process = psutil.Process(owner[1])
    return abs(process.create_time() - owner[2]) < 2 and process.status() != psutil.STATUS_ZOMBIE


def _rerun_name(trial: FrozenTrial, index: int) -> str:
    return f"trial-{trial.number}-rerun-{index + 1}"


def _announce(subject: str, outcome: Outcome, settings: dict[str, Any]) -> None:
    listed = ", ".join(f"{key.rpartition('.')[2]} {value}" for key, value in settings.items())
    listed = f" It had {listed}." if listed else ""
    if outcome.error:
        logger.warning(f"{subject} crashed.{listed} {outcome.error}")
    elif outcome.score is None:
        logger.info(f"{subject} was stopped early, since it trailed the others.{listed}")
    else:
        logger.info(f"{subject} scored {number(outcome.score)}.{listed}")
