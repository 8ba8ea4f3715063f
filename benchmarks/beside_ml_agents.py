"""Steps per second on the built-in 3DBall: on the device, over gRPC, and for ML-Agents on the same player."""

import argparse
import json
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jaxagents.config.load import builtin_config, load_settings
from jaxagents.config.yaml_file import dump_yaml

TASK, SUMMARIES = "3DBall", 20
_SUMMARY = re.compile(r"Step: (\d+)\. Time Elapsed: ([\d.]+) s\.(?: Mean Reward: (-?\d+\.\d+))?")


def measure(trainer: list[str], env: str, config: Path) -> dict[str, float | None]:
    """Reads the trainer's summaries. The rate leaves out the first quarter, and so start-up and compilation."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*trainer, str(config), "--env", env, "--seed", "1", "--base-port", str(port), "--force"]
    started = time.perf_counter()
    result = subprocess.run(command, cwd=config.parent, capture_output=True, text=True)
    wall = time.perf_counter() - started
    if result.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{result.stderr}")
    summaries = _SUMMARY.findall(result.stdout)
    (first_step, first_time, _), (last_step, last_time, _) = summaries[len(summaries) // 4], summaries[-1]
    returns = [float(reward) for _, _, reward in summaries if reward]
    return {
        "steps_per_s": round((int(last_step) - int(first_step)) / (float(last_time) - float(first_time))),
        "wall_s": round(wall, 1),
        "last_return": returns[-1] if returns else None,
    }


def player_script(folder: Path) -> str:
    """Our player as an executable file, which is all that ML-Agents can launch."""
    path = folder / "Player.x86_64"
    path.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m jaxagents player {TASK} "$@"\n')
    path.chmod(0o755)
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.beside_ml_agents", description=__doc__)
    parser.add_argument("--peer", type=Path, help="The path of mlagents-learn, to measure it too. Linux only.")
    parser.add_argument("--steps", type=int, default=120_000, help="For each run. Default: %(default)s.")
    args = parser.parse_args()
    entry = load_settings(builtin_config(TASK)).behaviors[TASK].model_dump(exclude_defaults=True)
    entry |= {"trainer_type": "ppo", "max_steps": args.steps, "summary_freq": args.steps // SUMMARIES}
    with tempfile.TemporaryDirectory() as folder:
        config, ours = Path(folder, "config.yaml"), [sys.executable, "-m", "jaxagents.train"]
        config.write_text(dump_yaml({"behaviors": {TASK: entry}}))
        runs = {"jaxagents, device": (ours, f"builtin:{TASK}"), "jaxagents, gRPC": (ours, f"player:{TASK}")}
        if args.peer:
            runs["mlagents-learn, gRPC"] = [str(args.peer.absolute())], player_script(Path(folder))
        for name, (trainer, env) in runs.items():
            print(json.dumps({"run": name, **measure(trainer, env, config)}), flush=True)


if __name__ == "__main__":
    main()
