"""The docs name everything that exists, and their examples run."""

import re

import jaxagents
import jaxagents.env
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


def test_every_setting_and_task_is_documented():
    keys = {key for each in section._sections(section.Section) for key in each.model_fields}
    assert set(RunSettings.model_fields) < keys and not unmentioned(keys, page("settings"))
    assert not unmentioned(TASKS, page("commands"))


def test_the_python_examples_run(capsys):
    for example in re.findall(r"```python\n(.*?)```", page("api"), re.S):
        exec(example, {})
    assert "Basic.onnx" in capsys.readouterr().out
