import os
import socket
from pathlib import Path
from types import SimpleNamespace

import jax
import matplotlib
import pytest

from jaxagents.config import behavior
from jaxagents.drivers.host.acting import HostActor
from jaxagents.env.unity.proxy import environment_without_loopback_proxy
from jaxagents.runtime import compiled
from jaxagents.training import registry

jax.config.update("jax_default_matmul_precision", "highest")  # Accelerators round matrix products by default.
jax.config.update("jax_num_cpu_devices", 4)
matplotlib.use("Agg")  # On Windows it would open windows, with a Tk that may not be installed.
os.environ.update(environment_without_loopback_proxy())  # For the players that tests run in threads.


def pytest_configure(config):
    if config.option.markexpr == "not slow":  # These spend their time compiling.
        jax.config.update("jax_disable_most_optimizations", True)
        compiled.MOST_KEPT_PROGRAMS = 10**6  # They are small enough to keep them all.


@pytest.fixture(scope="session", autouse=True)
def _leave_the_users_cache_alone(tmp_path_factory):
    """Tests also share one of their own, since many trace the same programs anew."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled-here")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session")
def corpus():
    """Real files from public projects, which lie beside the repository when they are available."""
    path = Path(__file__).parents[2] / "shared" / "corpus"
    if not path.is_dir():
        pytest.skip("the corpus is not beside the repository")
    return path


@pytest.fixture(scope="session")
def peer():
    """The `bin` folder of an environment that holds ML-Agents 1.1.0."""
    if "MLAGENTS_BIN" not in os.environ:
        pytest.skip("MLAGENTS_BIN is not set")
    return Path(os.environ["MLAGENTS_BIN"])


@pytest.fixture(scope="session", params=["3", "4"])
def unity_game(request):
    """A scene on Unity's own compiled package, of each major version."""
    if "UNITY_CLIENT" not in os.environ:
        pytest.skip("UNITY_CLIENT is not set")
    return Path(os.environ["UNITY_CLIENT"]).absolute() / request.param / "Game.x86_64"


@pytest.fixture
def port():
    """A free port whose successor is free too."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first:
            number = first.getsockname()[1]
            try:
                socket.create_server(("127.0.0.1", number + 1)).close()
            except (OSError, OverflowError):
                continue
            return number


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _free_compiled_code(request):
    """Each program holds memory mappings, and Linux allows a process too few for all the slow tests."""
    yield
    if request.node.get_closest_marker("slow"):
        jax.clear_caches()


@pytest.fixture
def policy_calls(monkeypatch):
    """Lists each call that the host driver makes to a policy."""
    calls, act = [], HostActor.act

    def watched(actor, policy, groups, memories, progress):
        result = act(actor, policy, groups, memories, progress)
        calls.append(SimpleNamespace(policy=policy, obs=groups[0].obs[0], memories=memories, device=actor.device))
        return result

    monkeypatch.setattr(HostActor, "act", watched)
    return calls


@pytest.fixture
def forget_registrations(monkeypatch):
    tables = registry.TRAINERS, registry.SIGNALS, registry.CALLBACKS, behavior.TRAINERS, behavior.SIGNALS
    before = list(map(dict, tables))
    monkeypatch.syspath_prepend(".")
    yield
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)
