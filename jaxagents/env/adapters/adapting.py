"""From whatever object a user gives as an environment to a `Task`, a `BaseEnv`, or a way to make copies of one."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxagents.env.adapters.compiled import as_task
from jaxagents.env.adapters.roster import Declared, Roster
from jaxagents.env.base_env import BaseEnv
from jaxagents.env.task import Task
from jaxagents.errors import ConfigError, require_extra


class Maker(NamedTuple):
    """A function that makes an environment which is stepped from Python."""

    function: Callable[[], Any]
    roster: Roster | None = None

    def make(self, copies: int) -> BaseEnv:
        first = self.function()
        if copies > 1 and not (_is(first, "gymnasium", "Env") or _is_pettingzoo(first)):
            first.close()
            raise ConfigError(
                f"The function makes a {type(first).__name__}, of which there can be only one. Leave num_envs and "
                "num_areas at 1, or let it make a single Gymnasium or PettingZoo environment."
            )
        return _stepped([first, *(self.function() for _ in range(copies - 1))], self.roster)


def adapt(env: Any) -> Task | BaseEnv | Maker:
    """A function is called once here, to see what it makes."""
    env, roster = env if isinstance(env, Declared) else (env, None)
    if isinstance(env, Task | Maker) and not roster:
        return env
    if task := as_task(env, roster):
        return task
    if not callable(env):
        return _stepped([env], roster)
    try:
        inspect.signature(env).bind()
    except TypeError:
        raise ConfigError("A function that is given as env must need no arguments. Wrap it in a lambda.") from None
    made = env()
    if callable(made):
        raise ConfigError(f"The function given as env must return an environment, not a {type(made).__name__}.")
    adapted = adapt(Declared(made, roster) if roster else made)
    if not isinstance(adapted, BaseEnv):
        return adapted
    adapted.close()
    return Maker(lambda: env().env, made.roster) if isinstance(made, Declared) else Maker(env, roster)


def gymnasium_maker(name: str) -> Maker:
    """Makes one of Gymnasium's registered environments."""
    with require_extra("gym"):
        import gymnasium

    def make() -> Any:
        try:
            return gymnasium.make(name)
        except (gymnasium.error.Error, ImportError) as error:
            raise ConfigError(f"Gymnasium cannot make {name!r}: {error}") from None

    return Maker(make)


def _stepped(copies: Sequence[Any], roster: Roster | None) -> BaseEnv:
    first = copies[0]
    if _is_pettingzoo(first):
        from jaxagents.env.adapters.from_pettingzoo import PettingZooEnvironment

        return PettingZooEnvironment(copies, roster or Roster())
    if roster:
        raise ConfigError(f"Only PettingZoo's and JaxMARL's agents can be declared so, not a {type(first).__name__}'s.")
    if isinstance(first, BaseEnv):
        return first
    if _is(first, "gymnasium", "Env"):
        from jaxagents.env.adapters.from_gymnasium import GymnasiumEnvironment

        return GymnasiumEnvironment(copies)
    if _is(first, "gymnasium.vector", "VectorEnv"):
        from jaxagents.env.adapters.from_vector import VectorEnvironment

        return VectorEnvironment(first)
    raise ConfigError(
        f"env is a {type(first).__name__}, but should be a path, a name such as 'builtin:TASK' or 'gym:ID', a Task, a "
        "BaseEnv, an environment of Gymnasium, PettingZoo, gymnax, Brax or JaxMARL, or a function that makes one."
    )


def _is(env: Any, module: str, kind: str) -> bool:
    """A library that has not been imported cannot have made it."""
    return module in sys.modules and isinstance(env, getattr(sys.modules[module], kind))


def _is_pettingzoo(env: Any) -> bool:
    return _is(env, "pettingzoo", "ParallelEnv") or _is(env, "pettingzoo", "AECEnv")
