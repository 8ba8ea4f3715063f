"""Plays a trained policy, and writes its episodes to a .demo file."""

import argparse
import functools
from pathlib import Path

from jaxagents.commands.shell import ranged
from jaxagents.config.flags import FLAGS, add_flag
from jaxagents.errors import JaxAgentsError

_FLAGS = ["env_path", "env_args", "base_port", "num_envs", "num_areas", "timeout_wait", "seed", "float_image_order"]
_FLAGS += [key for key, flag in FLAGS.items() if flag.section == "engine_settings"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", type=Path, help="A run's folder, a checkpoint, or an .onnx model.")
    parser.add_argument("-o", "--output", type=Path, required=True, help="The .demo file to write.")
    parser.add_argument("--episodes", type=ranged(int, 1), default=20, help="How many. Default: %(default)s.")
    parser.add_argument("--behavior", help="Which to record, if the scene has several.")
    parser.add_argument("--deterministic", action="store_true", help="Acts without sampling.")
    parser.add_argument("--force", action="store_true", help="Replaces the output if it exists.")
    for key in _FLAGS:
        add_flag(parser, key)


def run(args: argparse.Namespace) -> None:
    from jaxagents.config.load import load_settings, with_seed
    from jaxagents.run import sources
    from jaxagents.run.model_player import ModelPlayer
    from jaxagents.run.record import Cast, Take

    if args.output.suffix.lower() != ".demo":
        raise JaxAgentsError(f"--output is {args.output}, but a recording's name must end in .demo.")
    if args.output.exists() and not args.force:
        raise JaxAgentsError(f"{args.output} exists. Choose another --output, or replace it with --force.")
    flags = {key: getattr(args, key) for key in _FLAGS if key in args}
    settings = with_seed(load_settings({}, flags))
    load = functools.partial(ModelPlayer, deterministic=args.deterministic, seed=settings.env_settings.seed)
    take = Take(Cast(args.policy, load), args.behavior, args.episodes)
    sources.mention_unused(settings, None, set(flags))
    with sources.open_source(settings, None, set(flags), logs=None) as source:
        recording = take.play(source, settings, args.output)
    print(f"Wrote {args.output}\n{recording.describe()}")
