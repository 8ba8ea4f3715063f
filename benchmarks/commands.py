"""How long the commands take that need no JAX, beside importing it."""

import statistics
import subprocess
import sys
import time

from benchmarks.bench import Bench, table
from jaxagents.config.load import builtin_config

_REPEATS = 3  # For each seed.


def commands(bench: Bench) -> str:
    arguments = {
        "Importing JAX and Flax": ["-c", "import jax, flax.linen"],
        "`check config.yaml`": ["-m", "jaxagents", "check", str(builtin_config("3DBall"))],
        "`train --help`": ["-m", "jaxagents", "train", "--help"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in arguments}
    for _ in range(_REPEATS * len(bench.seeds)):
        for name, words in arguments.items():
            started = time.perf_counter()
            subprocess.run([sys.executable, *words], stdout=subprocess.DEVNULL, check=True)
            seconds[name].append(time.perf_counter() - started)
    return table(["Command", "Seconds"], [[name, f"{statistics.median(each):.2f}"] for name, each in seconds.items()])
