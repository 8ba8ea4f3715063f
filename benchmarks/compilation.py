"""How much longer a run with every feature takes to compile than a plain one."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxagents
from benchmarks.bench import Bench, table
from benchmarks.quiz import Quiz, Rules
from jaxagents.env.recording import Recording
from jaxagents.env.unity.demo_writer import demo_bytes
from jaxagents.log import logger
from jaxagents.specs import IMAGE_AXES, ActionSpec, BehaviorSpec, DimensionProperty, ObservationSpec

_FLAT = DimensionProperty.NONE
_VECTOR = ObservationSpec((8,), (_FLAT,), name="vector")
_CAMERA = ObservationSpec((3, 36, 36), IMAGE_AXES, name="camera", compressed=True)
_ENTITIES = ObservationSpec((10, 4), (DimensionProperty.VARIABLE_SIZE, _FLAT), name="entities")
_ACTIONS = ActionSpec(2, (3,))
_EVERY_SENSOR = _CAMERA, _ENTITIES, _VECTOR
_RECORDS = 64

_PPO = {"hyperparameters": {"batch_size": 32, "buffer_size": 64}}
_EVERY_FEATURE = {
    "trainer_type": "sac",
    "hyperparameters": {"batch_size": 32, "buffer_size": 1000, "steps_per_update": 40},
    "network_settings": {"memory": {"sequence_length": 8, "memory_size": 64}},
}
# The sensors and the settings.
CASES: dict[str, tuple[tuple[ObservationSpec, ...], dict[str, Any]]] = {
    "PPO on a vector": ((_VECTOR,), _PPO),
    "PPO on 30 vectors, normalised": ((_VECTOR,) * 30, _PPO | {"network_settings": {"normalize": True}}),
    "PPO on a camera, entities and a vector": (_EVERY_SENSOR, _PPO),
    "SAC on those, with memory, curiosity, GAIL and cloning": (_EVERY_SENSOR, _EVERY_FEATURE),
}


def _write_recording(spec: BehaviorSpec, path: Path) -> None:
    obs = tuple(np.ones((_RECORDS, *sensor.shape), sensor.stored_dtype) for sensor in spec.observation_specs)
    nothing = np.zeros(_RECORDS, np.float32)
    ended = np.arange(_RECORDS) == _RECORDS - 1
    forbidden = np.zeros((_RECORDS, sum(_ACTIONS.discrete_branches)), bool)
    action = _ACTIONS.empty_action(_RECORDS)
    path.write_bytes(demo_bytes(Recording("Quiz", spec, obs, forbidden, action, nothing, nothing, ended, ended)))


def cold_run(case: str) -> tuple[float, float]:
    """Returns the processor's and the clock's seconds for a run of a few updates. It needs a fresh process."""
    jax.config.update("jax_enable_compilation_cache", False)
    logger.setLevel("ERROR")
    learn = jaxagents.learn
    sensors, settings = CASES[case]
    spec = BehaviorSpec(sensors, _ACTIONS)
    settings = settings | {"max_steps": 160, "time_horizon": 8}
    with tempfile.TemporaryDirectory() as folder:
        if settings.get("trainer_type") == "sac":
            _write_recording(spec, demo := Path(folder, "a.demo"))
            settings["behavioral_cloning"] = {"demo_path": str(demo), "num_epoch": 1}
            settings["reward_signals"] = {"extrinsic": {}, "curiosity": {}, "gail": {"demo_path": str(demo)}}
        started = time.process_time(), time.perf_counter()
        learn({"default_settings": settings}, Quiz(Rules(spec, 4, 8), 0), results_dir=folder, seed=1)
        return time.process_time() - started[0], time.perf_counter() - started[1]


def compilation(bench: Bench) -> str:
    rows = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh_processes:
        for case in CASES:
            seconds = np.median(list(fresh_processes.map(cold_run, [case] * len(bench.seeds))), axis=0)
            rows.append([case, *(f"{each:.1f}" for each in seconds)])
    return table(["Run", "Processor seconds", "Wall seconds"], rows)
