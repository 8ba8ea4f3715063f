from pathlib import Path

import pytest

from jaxagents.env import UnityEnvironmentException
from jaxagents.env.unity.launcher import Launch, find_executable


@pytest.mark.parametrize(
    ("platform", "files", "given", "found"),
    [
        ("linux", ["Game.x86_64", "Game.x86"], "Game", 0),
        ("linux", ["Game.x86_64", "Game.x86"], "Game.x86", 1),
        ("linux", ["Game.x86_64", "Game.exe"], "Game.exe", 0),
        ("linux", ["my.app.builds/Game v1.2"], "my.app.builds/Game v1.2", 0),
        ("darwin", ["Game.app/Contents/MacOS/A", "Game.app/Contents/MacOS/Game"], "Game.app", 1),
        ("darwin", ["Game.app/Contents/MacOS/.DS_Store", "Game.app/Contents/MacOS/Product"], "Game", 1),
        ("win32", ["Game.exe"], "Game.x86_64", 0),
        ("win32", ["Game [1]/UnityCrashHandler64.exe", "Game [1]/Zoo.exe"], "Game [1]", 1),
    ],
)
def test_builds_are_found(platform, files, given, found):
    for name in files:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    assert find_executable(given, platform) == Path(files[found]).absolute()


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_a_missing_build_lists_what_was_tried(platform):
    with pytest.raises(UnityEnvironmentException, match=r"no Unity build at 'Game' \(tried .*Game"):
        find_executable("Game", platform)


def test_arguments_come_in_unitys_order():
    launch = Launch(("game",), 5006, worker_id=1, no_graphics=True, arguments=("a b", "$x"), log_folder=Path("logs"))
    log = str(Path("logs", "Player-1.log").absolute())
    expected = ["game", "-nographics", "-batchmode", "--mlagents-port", "5006", "-logFile", log, "a b", "$x"]
    assert launch.command_line() == expected
    own_log = Launch(("game",), 1, arguments=("-logfile", "-"), log_folder=Path("logs"))
    assert own_log.command_line() == ["game", "--mlagents-port", "1", "-logfile", "-"]
