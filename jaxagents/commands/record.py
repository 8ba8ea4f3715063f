"""Plays a trained policy, and writes its episodes to a .demo file."""

import argparse
from pathlib import Path

from jaxagents.commands.shell import ranged
from jaxagents.config.flags import PLAYING_FLAGS, PLUGIN_HELP, add_flag
from jaxagents.errors import JaxAgentsError


def add_playing_arguments(parser: argparse.ArgumentParser, episodes: int) -> None:
    parser.add_argument("--episodes", type=ranged(int, 1), default=episodes, help="How many. Default: %(default)s.")
    parser.add_argument("--behavior", help="Which to follow, if the scene has several. 'Name?team=1' follows a team.")
    parser.add_argument("--deterministic", action="store_true", help="Acts without sampling.")
    parser.add_argument("--plugin", action="append", help=PLUGIN_HELP)
    for key in PLAYING_FLAGS:
        add_flag(parser, key)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", type=Path, help="A run's folder, a checkpoint, or an .onnx model.")
    add_playing_arguments(parser, episodes=20)
    parser.add_argument("-o", "--output", type=Path, required=True, help="The .demo file to write.")
    parser.add_argument("--force", action="store_true", help="Replaces the output if it exists.")


def run(args: argparse.Namespace) -> None:
    from jaxagents.config.load import load_settings, with_seed
    from jaxagents.env.unity.demo_writer import demo_bytes
    from jaxagents.inference.episode_runner import EpisodeRunner
    from jaxagents.inference.policy_files import PolicyFiles
    from jaxagents.runtime.atomic import write_atomically
    from jaxagents.training import sources

    if args.output.suffix.lower() != ".demo":
        raise JaxAgentsError(f"--output is {args.output}, but a recording's name must end in .demo.")
    if args.output.exists() and not args.force:
        raise JaxAgentsError(f"{args.output} exists. Choose another --output, or replace it with --force.")
    flags = {key: getattr(args, key) for key in PLAYING_FLAGS if key in args}
    settings = with_seed(load_settings({}, flags))
    files = PolicyFiles(args.policy, deterministic=args.deterministic, seed=settings.env_settings.seed)
    runner = EpisodeRunner(files, args.behavior, args.episodes, keep_observations=True)
    sources.mention_unused(settings, None, set(flags))
    with sources.open_source(settings, None, set(flags), logs=None) as source:
        try:
            runner.play(source, settings)
        finally:  # Whatever was recorded is kept, even after a failure.
            if recording := runner.recording():
                write_atomically(args.output, demo_bytes(recording))
    if not recording:
        raise JaxAgentsError(f"It was stopped before any step was recorded, so {args.output} was not written.")
    print(f"Wrote {args.output}\n{recording.describe()}")
