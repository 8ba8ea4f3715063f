"""Between `BaseEnv` and other interfaces. Those of Gymnasium and PettingZoo load on first use, with the extra `gym`."""

from typing import Any

from jaxagents.errors import require_extra
from jaxagents.lazy import lazy_names

_HOMES = {
    "env.adapters.roster": "as_group as_teams",
    "env.adapters.to_gymnasium": "UnityToGymWrapper",
    "env.adapters.to_vector": "UnityVectorEnv",
    "env.adapters.to_pettingzoo": "UnityAECEnv UnityParallelEnv",
}
__all__ = [name for names in _HOMES.values() for name in names.split()]


def __getattr__(name: str) -> Any:
    with require_extra("gym"):
        return lazy_names(__name__, _HOMES)(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
