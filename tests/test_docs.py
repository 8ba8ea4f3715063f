"""The docs name everything that exists, and their examples run."""

import re

import pytest

import jaxagents
import jaxagents.algos
import jaxagents.env
import jaxagents.env.adapters
import jaxagents.nets
from jaxagents.config import section
from jaxagents.config.settings import RunSettings
from jaxagents.env.builtin import TASKS
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def unmentioned(names, text):
    return sorted(name for name in names if not re.search(rf"`{name}\b", text))


def test_the_api_page_lists_every_public_name():
    assert not unmentioned({*jaxagents.__all__, *jaxagents.env.__all__}, page("api"))
    assert not unmentioned({*jaxagents.algos.__all__, *jaxagents.nets.__all__}, page("research"))
    assert not unmentioned(jaxagents.env.adapters.__all__, page("ecosystem"))
    assert all(hasattr(jaxagents, name) for name in jaxagents.__all__)


def test_troubleshooting_quotes_messages_that_exist():
    source = "".join(path.read_text() for path in (ROOT / "jaxagents").rglob("*.py"))
    source = re.sub(r'"\s+f?"', "", source)  # Messages span lines.
    quoted = re.findall("`(.+?)`", "".join(re.findall(r"^\| (`.*?) \|", page("troubleshooting"), re.M)))
    assert len(quoted) > 40 and not [words for words in quoted if words not in source]


def test_every_setting_and_task_is_documented():
    keys = {
        key for each in section._sections(section.Section) if "Own" not in each.__name__ for key in each.model_fields
    }
    assert set(RunSettings.model_fields) < keys and not unmentioned(keys, page("settings"))
    assert not unmentioned(TASKS, page("commands"))


@pytest.mark.parametrize("name", ["api", "ecosystem", pytest.param("research", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("forget_registrations")
def test_the_python_examples_run(name, capsys):
    examples = re.findall(r"```python\n(.*?)```", page(name), re.S)
    for example in examples:
        exec(example, {"__name__": "__main__"})
    assert examples and "[WARNING]" not in capsys.readouterr().err
