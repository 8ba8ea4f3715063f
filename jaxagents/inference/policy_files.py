"""Finding and loading the policies that a user names."""

from collections.abc import Callable
from pathlib import Path
from typing import cast
from urllib.parse import unquote

from jaxagents.algos.algorithm import Algorithm
from jaxagents.env.source import split_team
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.jax_policy import JaxPolicy
from jaxagents.inference.onnx_policy import OnnxPolicy
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.log import logger
from jaxagents.results.checkpoint import Checkpoint, DamagedCheckpoint
from jaxagents.results.folder import LATEST, RunFolder, behaviors_in
from jaxagents.results.own_code import MissingPlugin


class PolicyFiles:
    """In a run's folder each behavior has its own policy. A file or a loaded policy plays the recorded behavior."""

    def __init__(
        self,
        policy: Path | TrainedPolicy,
        *,
        deterministic: bool,
        seed: int,
        algorithm_of: Callable[[str], Algorithm | None] = lambda _: None,
        others: Path | None = None,
    ) -> None:
        """`algorithm_of` gives a behavior's algorithm if the caller has it. That beats what is registered by now.

        Beside a file, the run's folder `others` plays the remaining behaviors.
        """
        self._algorithm_of = algorithm_of
        self._deterministic = deterministic
        self._seed = seed
        self._single: TrainedPolicy | None = None
        self._folder = RunFolder(others) if others else None
        if isinstance(policy, TrainedPolicy):
            self._single = policy.restarted(deterministic=deterministic or policy.deterministic, seed=seed)
        elif not policy.exists():
            raise JaxAgentsError(f"There is no policy at {policy}. Give a run's folder, a checkpoint or an .onnx file.")
        elif policy.is_file() or (policy / LATEST).is_file():
            self._single = self._load(policy if policy.is_file() else policy / LATEST)
        else:
            self._folder = RunFolder(policy)
            if not self._behaviors():
                raise JaxAgentsError(f"{policy} holds no checkpoint and no .onnx model. Give the folder of a run.")

    @property
    def is_one_policy(self) -> bool:
        """Whether it is for one behavior, where a run's folder is for all of its own."""
        return self._single is not None

    def only(self, behavior: str | None) -> TrainedPolicy:
        if not (self._single or behavior):
            if len(names := self._behaviors()) > 1:
                raise JaxAgentsError(f"Choose a behavior: {', '.join(names)}.")
            (behavior,) = names
        return cast(TrainedPolicy, self.player(split_team(behavior or "")[0], recorded=True))

    def player(self, behavior: str, *, recorded: bool) -> TrainedPolicy | None:
        if player := (self._single if recorded else None) or self._from_folder(behavior):
            return player
        if recorded and self._folder:
            path = self._folder.model(behavior)
            raise JaxAgentsError(f"There is no model {path} for behavior {behavior!r}. Name the .onnx file instead.")
        logger.warning(f"Behavior {behavior!r} has no model, so all its actions are 0.")
        return None

    def _behaviors(self) -> list[str]:
        assert self._folder
        models = [unquote(path.stem) for path in sorted(self._folder.path.glob("*.onnx"))]
        return list(map(unquote, behaviors_in(self._folder.path))) or models

    def _from_folder(self, behavior: str) -> TrainedPolicy | None:
        """The model stands in for a checkpoint that is absent, is damaged, or needs code that is not loaded."""
        if not self._folder:
            return None
        checkpoint = self._folder.latest(behavior)
        model = self._folder.model(behavior)
        try:
            if checkpoint.is_file():
                return self._load(checkpoint)
        except (DamagedCheckpoint, MissingPlugin) as error:
            if not model.is_file():
                raise
            logger.info(f"{error} Playing {model} instead.")
        return self._load(model) if model.is_file() else None

    def _load(self, path: Path) -> TrainedPolicy:
        if path.suffix.lower() == ".onnx":
            return OnnxPolicy(path, deterministic=self._deterministic, seed=self._seed)
        checkpoint = Checkpoint.read(path)
        if algorithm := self._algorithm_of(checkpoint.behavior):
            checkpoint = checkpoint._replace(actor=algorithm.actor)
        return JaxPolicy(checkpoint, str(path), algorithm, deterministic=self._deterministic, seed=self._seed)
