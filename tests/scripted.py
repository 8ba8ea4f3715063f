"""Good play on each built-in task, from its observations alone."""

import collections

import numpy as np

from jaxagents import ActionTuple
from jaxagents.env.builtin import food_collector, grid_world, sorter


def _choose(choices):
    return ActionTuple(discrete=np.reshape(choices, (-1, 1)))


def _balance(tilt, position, velocity):
    wanted = 0.05 * position[:, [0, 2]] + 0.06 * velocity[:, [0, 2]]
    return ActionTuple(np.clip(5 * (wanted * [1, -1] - tilt), -1, 1))


def ball(agents):
    return _balance(*np.split(agents.obs[0], [2, 5], axis=1))


def hard_ball(agents):
    before, now = agents.obs[0][:, -10:-5], agents.obs[0][:, -5:]
    return _balance(now[:, :2], now[:, 2:], 10 * (now - before)[:, 2:] * before.any(axis=1, keepdims=True))


def grid(agents):
    choices = []
    for image, goal, forbidden in zip(*agents.obs, agents.action_mask[0], strict=True):
        cells = np.array([np.argwhere(plane)[0] for plane in image]) // grid_world.CELL_PIXELS
        right, wrong, moved = cells[goal.argmax()], cells[goal.argmin()], cells[2] + grid_world.MOVES
        distance = np.abs(moved - right).sum(1)
        in_line = np.abs(moved - wrong).sum(1) + np.abs(wrong - right).sum() == distance
        behind = in_line & (moved == right).any(1)  # The wrong target then costs a detour.
        choices.append(np.argmin(distance + 2.5 * behind + 99 * (forbidden | (moved == wrong).all(1))))
    return _choose(choices)


def hallway():
    signs = collections.defaultdict(int)

    def act(agents):
        signs.update({i: obs[5:].argmax() for i, obs in zip(agents, agents.obs[0], strict=True) if obs[5:].any()})
        return _choose(agents.obs[0][:, 4] * [1 + signs[agent] for agent in agents])

    return act


def sort(agents):
    numbers, places = np.split(agents.obs[0], [sorter.NUMBERS], axis=2)
    lowest = np.where(numbers.any(2), numbers.argmax(2), 99).argmin(1)
    return _choose(places.argmax(2)[np.arange(len(lowest)), lowest])


def collect(agents):
    return ActionTuple(np.clip(agents.obs[0][:, :2] / food_collector.SPEED, -1, 1), agents.obs[0][:, 2:] > 0)


def script_for(task):
    scripts = {"3DBall": ball, "3DBallHard": hard_ball, "GridWorld": grid, "Sorter": sort, "FoodCollector": collect}
    return {**scripts, "Hallway": hallway(), "Basic": lambda agents: _choose([2] * len(agents))}[task]
