"""PPO on one Gymnasium CartPole, from Python: ours and Stable-Baselines3's, with that library's default settings."""

import json
import subprocess
import sys

from benchmarks.bench import Bench, Runs, judged_returns, medians, ratio, table

_BUFFER = 2048
# Each runs in a fresh process, notes the time after every update, and ends with `_FIGURES`.
_START = """
import json, sys, tempfile, time
import gymnasium, numpy as np

steps, seed = map(int, sys.argv[1:])
env, marks = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"), 10), []
"""
_OURS = """
import jaxagents

sizes = {"batch_size": 64, "buffer_size": 2047, "num_epoch": 10, "beta": 0, "max_grad_norm": 0.5}
entry = {"hyperparameters": sizes | {"learning_rate_schedule": "constant"}, "time_horizon": 128}
entry |= {"network_settings": {"hidden_units": 64, "activation": "tanh"}, "max_steps": steps, "summary_freq": 2048}
with tempfile.TemporaryDirectory() as folder:
    mark = lambda summary: marks.append((time.perf_counter(), summary.step))
    jaxagents.learn({"default_settings": entry}, env, callbacks=[mark], seed=seed, results_dir=folder)
"""
_THEIRS = """
from stable_baselines3 import PPO

model = PPO("MlpPolicy", env, seed=seed, device="cpu")
while model.num_timesteps < steps:
    model.learn(2048, reset_num_timesteps=False)
    marks.append((time.perf_counter(), model.num_timesteps))
"""
_FIGURES = """
seconds, played = np.subtract(marks[-1], marks[len(marks) // 4])
print(json.dumps({"steps_per_s": played / seconds, "return": float(np.mean(env.return_queue))}))
"""


def gymnasium(bench: Bench) -> str:
    steps = max(3, round(20 * bench.scale)) * _BUFFER
    trainers = {"jaxagents": (sys.executable, _OURS)}
    if bench.sb3:
        trainers["Stable-Baselines3"] = str(bench.sb3), _THEIRS
    runs: dict[str, Runs] = {name: [] for name in trainers}
    for seed in bench.seeds:
        for name, (python, code) in trainers.items():
            command = [python, "-c", _START + code + _FIGURES, str(steps), str(seed)]
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            runs[name].append(json.loads(output.splitlines()[-1]))
    faster = f"{ratio(*runs.values()):.1f}" if bench.sb3 else ""
    row = [medians(runs.values(), "steps_per_s", ",.0f"), faster, judged_returns(list(runs.values()), ".0f")]
    return table([f"Steps per second: {'; '.join(runs)}", "Ratio", "Return"], [row])
