"""Small simulations in pure JAX, with the specs of Unity's example scenes."""

from jaxagents.env.builtin.ball import Ball
from jaxagents.env.builtin.basic import Basic
from jaxagents.env.builtin.task import Task
from jaxagents.errors import UnityEnvironmentException

TASKS: dict[str, Task] = {"3DBall": Ball(), "Basic": Basic()}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise UnityEnvironmentException(f"There is no built-in task {name!r}. Choose from: {', '.join(TASKS)}.")
    return TASKS[name]
