"""The docs name everything that exists, and their examples run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxagents
import jaxagents.algos
import jaxagents.env
import jaxagents.env.adapters
import jaxagents.nets
from jaxagents.config import section
from jaxagents.config.load import load_settings
from jaxagents.config.settings import RunSettings
from jaxagents.env.builtin import TASKS
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def unmentioned(names, text):
    return sorted(name for name in names if not re.search(rf"`{name}\b", text))


def test_the_api_page_lists_every_public_name():
    for module in (jaxagents, jaxagents.env, jaxagents.env.adapters, jaxagents.algos, jaxagents.nets):
        assert not unmentioned(module.__all__, page("api"))
    assert all(hasattr(jaxagents, name) for name in jaxagents.__all__)


def test_troubleshooting_quotes_messages_that_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "jaxagents").rglob("*.py"))
    source = re.sub(r'"\s+f?"', "", source)  # Messages span lines.
    quoted = re.findall("`(.+?)`", "".join(re.findall(r"^\| (`.*?) \|", page("troubleshooting"), re.M)))
    assert len(quoted) > 40 and not [words for words in quoted if words not in source]


def test_every_kind_of_finding_has_an_entry():
    files = [*(ROOT / "jaxagents" / "findings").glob("*.py"), ROOT / "jaxagents" / "commands" / "check.py"]
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    kinds = set(re.findall(r'[Ff]inding\(\s*"([a-z-]+)"', source))
    assert kinds == set(re.findall(r"^\| `([a-z-]+)` \|", page("not-learning"), re.M)) and len(kinds) == 19


def test_every_setting_and_task_is_documented():
    keys = {
        key for each in section._sections(section.Section) if "Own" not in each.__name__ for key in each.model_fields
    }
    assert set(RunSettings.model_fields) < keys and not unmentioned(
        keys, "".join(map(page, ["settings", "ppo", "sac", "nsac"]))
    )
    assert not unmentioned(TASKS, page("commands"))


@pytest.mark.parametrize(
    "name", ["api", "ecosystem", *(pytest.param(name, marks=pytest.mark.slow) for name in ("research", "networks"))]
)
@pytest.mark.usefixtures("forget_registrations")
def test_the_python_examples_run(name, capsys):
    examples = re.findall(r"```python\n(.*?)```", page(name), re.S)
    shared = {"__name__": "__main__"}
    for example in examples:
        exec(example, shared if name == "networks" else dict(shared))
    assert examples and "[WARNING]" not in capsys.readouterr().err


def test_dir_lists_the_names_that_are_imported_on_first_use():
    code = (
        "import jaxagents, jaxagents.env.adapters as a; assert all({*m.__all__} <= {*dir(m)} for m in (jaxagents, a))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
            linked = path.parent / target if target else path
            assert linked.exists() and (not anchor or anchor in anchors(linked)), (path.name, target, anchor)


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page("architecture"))
    folders = ROOT, ROOT / "jaxagents", ROOT / "jaxagents" / "drivers", ROOT / "jaxagents" / "env"
    assert len(paths) > 40 and not [path for path in paths if not any((each / path).exists() for each in folders)]


@pytest.mark.parametrize("name", ["first-game", "auto", "ppo", "sac", "poca", "nsac", "networks", "changing", "tuning"])
def test_the_configs_are_valid(name, capsys):
    (text,) = re.findall(r"```yaml\n(.*?)```", page(name), re.S)
    Path("c.yaml").write_text(text)
    assert load_settings("c.yaml").behaviors and not capsys.readouterr().err
