"""PPO on CartPole, wholly on the device: ours with its config, and rejax's with the same sizes and coefficients."""

import collections
import json
import subprocess
import tempfile
import time

import jaxagents
from benchmarks.bench import Bench, Runs, judged_returns, medians, ratio, table
from jaxagents.config.load import builtin_config, load_settings

# Runs in rejax's own environment. The call is timed after it has been compiled, with one evaluation at its end.
_REJAX = """
import json, sys, time
import jax, rejax

steps, seed = map(int, sys.argv[1:])
ppo = rejax.PPO.create(
    env="CartPole-v1", num_envs=64, num_steps=128, num_epochs=3, num_minibatches=8, learning_rate=1e-3, ent_coef=5e-3,
    agent_kwargs={"hidden_layer_sizes": (128, 128), "activation": "swish"},
    total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True,
)
key, started = jax.random.PRNGKey(seed), time.perf_counter()
train = jax.jit(ppo.train).lower(key).compile()
compiled = time.perf_counter()
state, (_, returns) = jax.block_until_ready(train(key))
rate = int(state.global_step) / (time.perf_counter() - compiled)
figures = {"steps_per_s": round(rate), "compile_s": round(compiled - started, 1), "return": float(returns.mean())}
print(json.dumps(figures))
"""
BUFFER = 64 * 128


def ours(steps: int, seed: int) -> dict[str, float]:
    """The rate leaves out the first buffer, which holds the compilation, but not the statistics and their writing."""
    entry = load_settings(builtin_config("CartPole")).behaviors["CartPole"].model_dump()
    config, marks = (
        {"default_settings": entry | {"max_steps": steps, "summary_freq": BUFFER, "checkpoint_interval": 2 * steps}},
        [],
    )
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = jaxagents.learn(
            config,
            "builtin:CartPole",
            seed=seed,
            results_dir=folder,
            callbacks=[lambda _: marks.append(time.perf_counter())],
        )
        rate = BUFFER * (len(marks) - 1) / (marks[-1] - marks[0])
        return {"steps_per_s": round(rate), "compile_s": round(marks[0] - started, 1), "return": run.evaluate(128).mean}


def device(bench: Bench) -> str:
    steps, runs = max(3, round(100 * bench.scale)) * BUFFER, collections.defaultdict[str, Runs](list)
    for seed in bench.seeds:
        runs["jaxagents"].append(ours(steps, seed))
        if bench.rejax:
            command = [str(bench.rejax), "-c", _REJAX, str(steps), str(seed)]
            runs["rejax"].append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    rates, returns = medians(runs.values(), "steps_per_s", ",.0f"), judged_returns(list(runs.values()), ".0f")
    faster = f"{ratio(runs['jaxagents'], runs['rejax']):.2f}" if bench.rejax else ""
    return table([f"Steps per second: {'; '.join(runs)}", "Ratio", "Return"], [[rates, faster, returns]])
