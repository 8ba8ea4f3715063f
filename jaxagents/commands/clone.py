"""Trains a policy on recordings alone, without Unity."""

import argparse
from pathlib import Path

from jaxagents.commands.shell import ranged, trainer_process
from jaxagents.config.flags import PLUGIN_HELP, add_flag, add_set_flag, keep_abbreviations
from jaxagents.log import logger

_FLAGS = "run_id", "results_dir", "force", "seed", "float_image_order", "device"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("demo", type=Path, help="A .demo file, or a folder of them.")
    parser.add_argument("config", nargs="?", help="A trainer config, for the network. Default: PPO's defaults.")
    parser.add_argument("--behavior", help="The name in the config and of the model. Default: the recording's.")
    parser.add_argument("--epochs", type=ranged(int, 1), help="Default: enough for 5,000 gradient steps, or 10.")
    parser.add_argument("--batch-size", type=ranged(int, 1), default=64, help="In steps. Default: %(default)s.")
    parser.add_argument("--learning-rate", type=ranged(float, 0), default=1e-3, help="The first. Default: %(default)s.")
    parser.add_argument(
        "--held-out", type=ranged(float, 0, 1), default=0.1, help="The share of episodes. Default: %(default)s."
    )
    for key in _FLAGS:
        add_flag(parser, key)
    add_set_flag(parser)
    keep_abbreviations(parser, "seed", "--s", "--se")
    parser.add_argument("--plugin", action="append", help=PLUGIN_HELP)


def run(args: argparse.Namespace) -> None:
    with trainer_process():
        import jax

        from jaxagents.config.load import load_settings, with_seed
        from jaxagents.drivers.clone import CloneOptions, clone
        from jaxagents.results import refusals
        from jaxagents.runtime import devices
        from jaxagents.training.session import Session

    flags = {key: getattr(args, key) for key in (*_FLAGS, "set") if key in args}
    # What the config says of its run is for the training that follows.
    afresh = dict.fromkeys(("resume", "load_model", "inference", "force"), False) | {"initialize_from": None}
    settings = with_seed(load_settings(args.config or {"default_settings": {}}, afresh | flags))
    if settings.scale_settings != type(settings.scale_settings)():
        logger.warning("No effect on clone, which uses one device: the config's scale_settings.")
    refusals.require_free_folder(settings, resumable=False)
    with jax.default_device(devices.choose_device(settings, typed="device" in flags)), Session(settings) as session:
        clone(session, args.demo, args.behavior, CloneOptions(*(getattr(args, key) for key in CloneOptions._fields)))
