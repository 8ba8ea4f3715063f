"""Opening a run again from its folder."""

import os
from pathlib import Path
from typing import Any

from jaxagents.algos.algorithm import Algorithm
from jaxagents.api.evaluation import Evaluation, evaluate
from jaxagents.api.playing import as_it_ended
from jaxagents.api.results import Run
from jaxagents.api.training import resume_folder
from jaxagents.config.load import load_settings
from jaxagents.log import silenced
from jaxagents.report.stored_run import read_run
from jaxagents.results import configuration
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import RunFolder
from jaxagents.training.assemble import assemble
from jaxagents.training.entries import entry_for


def load_run(folder: str | os.PathLike[str], env: Any = None) -> Run:
    """Returns the `Run` of a folder that jaxagents or ML-Agents wrote, which may still be training.

    Args:
        folder: Such as `results/first`.
        env: As for `learn`. `resume` and `evaluate` play it. Without one, they play what `--resume` would: a built-in
            task or a Gymnasium id that the folder names, and otherwise the Editor.
    """
    path = Path(folder).expanduser()
    stored = read_run(path)
    place = {"results_dir": str(path.resolve().parent), "run_id": path.resolve().name, "resume": True}

    def play(run: Run, **options: Any) -> Evaluation:
        scene = options.pop("env", env)
        if scene is None and not options.get("same_env"):
            with silenced():
                saved = configuration.saved_config(place, env_given=False)
                scene = load_settings(
                    {"env_settings": saved.child("env_settings")} if saved else {}
                ).env_settings.env_path
        return evaluate(run, scene, **{**as_it_ended(path, stored.settings), **options})

    def algorithm(name: str) -> Algorithm:
        spec = Checkpoint.read(RunFolder(path).latest(name), arrays=False).actor.spec
        with silenced():
            settings = load_settings({key: stored.settings.get(key) for key in ("default_settings", "behaviors")})
            return assemble(name, spec, entry_for(name, list(stored.steps), settings)).algorithm

    models = {name: RunFolder(path).model(name) for name in stored.steps}
    return Run(
        folder=path,
        steps=stored.steps,
        models={name: model for name, model in models.items() if model.is_file()},
        stop_reason=stored.stop_reason,
        findings=stored.findings or [],
        _algorithm=algorithm,
        _trained_with={},
        _watching=False,
        _resume=lambda more: resume_folder(env, place, list(stored.steps), more),
        _evaluate=play,
    )
