"""Looks for mistakes in a scene, a config, a model, recordings or a run. It trains nothing."""

import argparse
import contextlib
import functools
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from jaxagents.commands import looking
from jaxagents.commands.shell import import_jax
from jaxagents.config.behavior import AUTO, BehaviorSettings
from jaxagents.config.faults import load_or_list_faults
from jaxagents.config.flags import FLAGS, PLUGIN_HELP, add_override_flags
from jaxagents.config.load import load_settings, with_seed
from jaxagents.config.overrides import as_mapping
from jaxagents.config.settings import RunSettings
from jaxagents.errors import ConfigError, DemonstrationError, JaxAgentsError
from jaxagents.findings.finding import Finding, warnings_among
from jaxagents.findings.settings import setting_findings
from jaxagents.log import logger, silenced


class Outcome(NamedTuple):
    findings: list[Finding]
    fails: bool
    behaviors: dict[str, Any] | None = None  # The portraits, if a scene or a run was looked at.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", type=Path, help="A YAML config, an .onnx model, a run's folder, or a .demo file or folder."
    )
    parser.add_argument("--resolved", action="store_true", help="Prints the config with every default filled in.")
    parser.add_argument("--auto", action="store_true", help="Judges the config as training with --auto would use it.")
    parser.add_argument("--json", action="store_true", help="Prints the findings as JSON, and all else as errors are.")
    parser.add_argument("--plugin", action="append", help=PLUGIN_HELP)
    add_override_flags(parser)
    looking.add_scene_arguments(parser)
    # These were unique in a release that had no `--height` here.
    parser.add_argument("--h", "--he", action="help", dest="help", default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        outcome = _check(args)
    if args.json:
        from jaxagents.findings import ledger, portrait

        print(
            json.dumps(portrait.as_document(outcome.behaviors or {}) | ledger.as_document(outcome.findings), indent=2)
        )
    if outcome.fails:
        sys.exit(1)


def _check(args: argparse.Namespace) -> Outcome:
    plays = looking.names_a_scene(args)
    flags = looking.scene_flags(args)
    kind = _kind_of(args.file)
    _refuse_idle_options(args, kind, plays)
    if plays or kind in ("model", "recordings"):
        import_jax()
    if args.auto:
        flags["auto"] = True
    flags |= {key: getattr(args, key) for key in ("set", "max_steps") if key in args}
    if kind == "recordings":
        _check_recordings(args.file, flags)
        return Outcome([], fails=False)
    if kind == "model":
        _check_model(args.file)
        return _compare_model(args.file, flags) if plays else Outcome([], fails=False)
    if plays:
        return _check_scene(_settings_for_scene(args.file, kind, flags), flags, args.steps)
    return _check_run(args.file) if kind == "run" else _check_config(args.file, flags, args.resolved)


def _kind_of(path: Path | None) -> str:
    if path is None:
        return "config"
    suffix = path.suffix.lower()
    if path.is_dir():
        has_recordings = any(file.suffix.lower() == ".demo" for file in path.iterdir())
        has_results = (path / "run_logs").is_dir() or (path / "configuration.yaml").is_file()
        if not (has_recordings or has_results):
            raise JaxAgentsError(f"{path} holds no .demo file, and is not one run's folder, such as results/first.")
        return "recordings" if has_recordings else "run"
    if suffix in (".safetensors", ".pt"):
        raise JaxAgentsError(f"{path} is a checkpoint, but check reads configs, .onnx models, .demo files and runs.")
    return {".demo": "recordings", ".onnx": "model"}.get(suffix, "config")


def _refuse_idle_options(args: argparse.Namespace, kind: str, plays: bool) -> None:
    if args.file is None and not plays:
        raise JaxAgentsError("Give a file or a run's folder to check, or a scene to play with --env or --editor.")
    if args.resolved and (kind != "config" or plays or args.json):
        raise JaxAgentsError("--resolved is for configs alone, not for models, recordings, runs, scenes or --json.")
    for key in ("auto", "set", "max_steps"):
        if getattr(args, key, None) and kind != "config":
            flag = f"--{key.replace('_', '-')}"
            raise JaxAgentsError(f"{flag} is for configs and scenes, not for models, recordings or runs.")
    if kind == "recordings" and (plays or args.json):
        raise JaxAgentsError("Recordings are checked alone, so leave out --env, --editor and --json.")
    if args.steps and (kind == "model" or not plays):
        raise JaxAgentsError("--steps is for playing a scene at random, with --env or --editor and without a model.")
    if not plays:
        idle = [FLAGS[key].spellings[0] for key in looking.scene_flags(args) if key != "float_image_order"]
        if idle:
            raise JaxAgentsError(f"{idle[0]} is for playing a scene, so it needs --env or --editor.")
        if "float_image_order" in args and kind in ("model", "run"):
            raise JaxAgentsError("--float-image-order is for recordings and scenes, not for models or runs.")


def _check_config(path: Path, flags: dict[str, Any], resolved: bool) -> Outcome:
    """A valid config passes, whatever this machine lacks and however odd its values are."""
    from jaxagents.config.yaml_file import dump_yaml
    from jaxagents.training.preflight import obstacles

    settings = load_or_list_faults(path, flags)
    _require_searchable(path, flags, settings)
    for obstacle in obstacles(settings):
        logger.warning(obstacle)
    findings = [
        finding
        for key, entry in settings.entries.items()
        for finding in setting_findings(key.removeprefix("behaviors."), entry)
    ]
    for finding in findings:
        finding.announce()
    entries = ", ".join(f"{key} ({entry.trainer_type})" for key, entry in settings.entries.items())
    print(dump_yaml(settings.model_dump()) if resolved else f"{path} is valid. It sets: {entries or 'no behavior'}.")
    return Outcome(findings, fails=False)


def _require_searchable(path: Path, flags: dict[str, Any], settings: RunSettings) -> None:
    """The `tune:` section must fit one of the entries. What `auto` allows is known only in the scene."""
    from jaxagents.tuning.space import faults_of

    def changed(place: str, key: str, value: Any) -> BehaviorSettings:
        with silenced():
            overrides = as_mapping(flags.get("set")) | {f"{place}.{key}": value}
            return load_settings(path, flags | {"set": overrides}).entries[place]

    if not settings.tune or any(entry.trainer_type == AUTO for entry in settings.entries.values()):
        return
    faults = [
        list(faults_of(settings.tune, entry, functools.partial(changed, place)))
        for place, entry in settings.entries.items()
    ]
    if faults and all(faults):
        raise ConfigError("\n".join(f"{path}: {fault}" for fault in min(faults, key=len)))


def _settings_for_scene(path: Path | None, kind: str, flags: dict[str, Any]) -> RunSettings:
    """Returns the settings that training would use."""
    from jaxagents.results.folder import RunFolder
    from jaxagents.training import sources

    if path and kind == "run":  # The folder may be a download, so only the flags say how the scene is started.
        saved = load_or_list_faults(RunFolder(path).configuration, {}).model_dump()
        kept = {key: saved[key] for key in ("default_settings", "behaviors", "environment_parameters")}
        return load_settings(kept, flags)
    if path:
        return load_or_list_faults(path, flags)
    return load_settings(sources.usual_config(flags) or {"default_settings": {}}, flags)


def _check_scene(settings: RunSettings, flags: dict[str, Any], steps: int | None) -> Outcome:
    from jaxagents.drivers.host.inspection import inspect_scene

    behaviors = inspect_scene(with_seed(settings), set(flags), steps)
    findings = [finding for seen in behaviors.values() for finding in seen.findings]
    looking.print_scene(behaviors)
    portraits = {name: seen.portrait for name, seen in behaviors.items() if seen.portrait}
    looking.print_findings(findings, "Found nothing wrong.")
    return Outcome(findings, bool(warnings_among(findings)), portraits)


def _check_run(path: Path) -> Outcome:
    from jaxagents.findings.dependence import CONCLUSIVE_STEPS
    from jaxagents.report.stored_run import read_run
    from jaxagents.report.verdict import verdict_on

    stored = read_run(path)
    print(f"{path}: {stored.state}")
    for name in stored.curves:
        print(f"{name}: {verdict_on(stored, name)}")
    findings = (
        _findings_from_settings(stored.settings, list(stored.curves)) if stored.findings is None else stored.findings
    )
    watched = min((portrait.watched_steps for portrait in stored.portraits.values()), default=0)
    if stored.findings is None:
        if_none = "The run recorded no findings."
    elif watched < CONCLUSIVE_STEPS:
        if_none = (
            f"Found nothing wrong, but only {watched:,} steps were watched since the run last started, which is too "
            "few for some rules. Add --env to look at the scene itself."
        )
    else:
        if_none = "Found nothing wrong."
    print()
    looking.print_findings(findings, if_none)
    return Outcome(findings, bool(warnings_among(findings)), stored.portraits)


def _findings_from_settings(saved: dict[str, Any], behaviors: list[str]) -> list[Finding]:
    """Settings that this process does not know, such as a plugin's, are not judged."""
    try:
        with silenced():
            settings = load_settings({key: saved.get(key) for key in ("default_settings", "behaviors")})
    except ConfigError:
        return []
    entries = {name: settings.behaviors.get(name, settings.default_settings) for name in behaviors}
    return [finding for name, entry in entries.items() if entry for finding in setting_findings(name, entry)]


def _compare_model(path: Path, flags: dict[str, Any]) -> Outcome:
    """The model is for the behavior that it is named after. Failing that, it may be for any."""
    from jaxagents.drivers.host.inspection import inspect_scene
    from jaxagents.inference.onnx_policy import OnnxPolicy

    policy = OnnxPolicy(path)
    behaviors = inspect_scene(
        with_seed(load_settings({"default_settings": {"trainer_type": "auto"}}, flags)), set(flags), steps=1
    )
    candidates = [path.stem] if path.stem in behaviors else list(behaviors)
    misfits = {name: policy.misfit(name, behaviors[name].spec) for name in candidates}
    if fitting := [name for name, misfit in misfits.items() if not misfit]:
        print(f"It fits the sensors and actions of {' and '.join(fitting)}.")
        return Outcome([], fails=False)
    findings = [Finding("model-mismatch", "warning", name, str(misfit)) for name, misfit in misfits.items()]
    looking.print_findings(findings, "")
    return Outcome(findings, fails=True)


def _check_model(path: Path) -> None:
    from jaxagents.export.check import check_model
    from jaxagents.export.cost import cost_of

    data = path.read_bytes()
    flaws = check_model(data)
    for flaw in flaws:
        if not flaw.fatal:
            logger.warning(f"{path}: {flaw.text}")
    if faults := [flaw.text for flaw in flaws if flaw.fatal]:
        raise JaxAgentsError(f"{path} will not work in Unity. {' '.join(faults)}")
    print(f"{path} meets Unity's rules for loading a model.")
    print(cost_of(data))


def _check_recordings(path: Path, flags: dict[str, str]) -> None:
    from jaxagents.data.demonstrations import require_alike
    from jaxagents.env.unity.demo_reader import demo_files, read_demo

    order = load_settings({}, flags).env_settings.float_image_order
    recordings, faults = {}, []
    for file in demo_files(path):
        try:
            recordings[file] = read_demo(file, order)
        except DemonstrationError as error:
            faults.append(str(error))
        else:
            print(f"{file}\n{recordings[file].describe()}")
    if faults:
        raise DemonstrationError(" ".join(faults))
    require_alike(recordings)
