"""A workload's scene behind our player. It keeps its own record, so that no trainer's logs are taken on trust."""

import argparse
import collections
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.public_tasks import PUBLIC_TASKS, PublicTask
from benchmarks.workloads import WORKLOADS
from jaxagents.env import BaseEnv
from jaxagents.env.unity.player import play
from jaxagents.specs import ActionTuple

_FRAMES_BETWEEN_CHECKS = 100


class Witness:
    """Stands in for a `BaseEnv` with one behavior. Each step first sleeps for `pause`, as if on another core.

    It leaves the game, as Unity would on Stop, once it has reached the goal of the task `until`, or the `last_step`.
    """

    def __init__(
        self, env: BaseEnv, pause: float, path: Path, until: PublicTask | None = None, last_step: float = math.inf
    ) -> None:
        self._env, self._pause, self._path = env, pause, path
        self._until = until
        self._last_step = last_step
        self._running: dict[int, float] = collections.defaultdict(float)
        self._steps, self._illegal = 0, 0
        self._times: list[tuple[float, int]] = []
        self._returns: list[tuple[int, float]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def __enter__(self) -> "Witness":
        return self

    def __exit__(self, *_: object) -> None:
        record = {"times": self._times, "returns": self._returns, "illegal_actions": self._illegal}
        self._path.write_text(json.dumps(record), encoding="utf-8")

    def set_actions(self, name: str, action: ActionTuple) -> None:
        self._times.append((time.time(), self._steps))
        self._steps += len(action.continuous)
        branches = self._env.behavior_specs[name].action_spec.discrete_branches
        self._illegal += int(np.sum(~(np.abs(action.continuous) <= 1)) + np.sum(action.discrete >= np.array(branches)))
        self._env.set_actions(name, action)

    def step(self) -> None:
        checks_goal = len(self._times) % _FRAMES_BETWEEN_CHECKS == 0
        if self._steps >= self._last_step or (checks_goal and self._at_goal()):
            raise KeyboardInterrupt
        if self._pause:
            time.sleep(self._pause)
        self._env.step()
        deciding, ended = self._env.get_steps(*self._env.behavior_specs)
        for agents in (ended, deciding):
            for agent, reward in zip(agents, (agents.reward + agents.group_reward).tolist(), strict=True):
                self._running[agent] += reward
                if agents is ended:
                    self._returns.append((self._steps, self._running.pop(agent)))

    def _at_goal(self) -> bool:
        if not (self._until and self._returns):
            return False
        return bool(np.isfinite(self._until.steps_to_goal(*np.transpose(self._returns))))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.player", description=__doc__, allow_abbrev=False)
    parser.add_argument("workload", choices=[*WORKLOADS, *PUBLIC_TASKS])
    parser.add_argument("records", type=Path, help="A folder.")
    parser.add_argument("--pause", type=float, default=0, help="Seconds, in each step.")
    parser.add_argument("--until-goal", action="store_true", help="Ends the run at a public task's goal.")
    parser.add_argument("--until-step", type=int, default=math.inf, help="Ends the run at this step.")
    parser.add_argument("--mlagents-port", type=int, required=True)
    args, _ = parser.parse_known_args()  # Trainers add Unity's flags.

    def witnessed(seed: int, _: int) -> Any:
        path = args.records / f"player-{args.mlagents_port}.json"
        task = PUBLIC_TASKS.get(args.workload)
        scene = (task or WORKLOADS[args.workload]).scene(seed)
        return Witness(scene, args.pause, path, task if args.until_goal else None, args.until_step)

    play(witnessed, args.mlagents_port)


if __name__ == "__main__":
    main()
