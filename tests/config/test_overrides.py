"""`--set`, `--max-steps` and the `tune:` section."""

import shlex

import pytest

from jaxagents import ConfigError
from jaxagents.config.flags import command_line, parse_flags
from jaxagents.config.load import load_settings
from jaxagents.config.search import Range
from tests.support import posix_only

CONFIG = {"behaviors": {"A": {"max_steps": 5}, "B.v2": {"hyperparameters": {"beta": 1}}}, "default_settings": {}}


def typed(*words, config=CONFIG):
    flags = parse_flags(list(words), "train")
    flags.pop("config")
    return load_settings(config, flags)


def test_a_setting_goes_to_every_behavior_unless_one_is_named():
    sets = ["hyperparameters.beta=3e-1", "B.v2.max_steps=7", "behaviors.A.network_settings.hidden_units=[8, 4]"]
    sets += [r"C.init_path=C:\runs\a #1.onnx", "env_settings.seed = 4", "environment_parameters.mass=2"]
    settings = typed("--max-steps", "1e3", *(f"--set={each}" for each in sets))
    assert [entry.max_steps for entry in settings.entries.values()] == [1000, 1000, 7, 1000]
    assert {entry.hyperparameters.beta for entry in settings.entries.values()} == {0.3}
    assert settings.behaviors["A"].network_settings.widths == (8, 4) != settings.behaviors["C"].network_settings.widths
    assert settings.behaviors["C"].init_path == r"C:\runs\a #1.onnx" and settings.env_settings.seed == 4
    assert "mass" in settings.environment_parameters and CONFIG["behaviors"]["A"] == {"max_steps": 5}


def test_blocks_are_made_and_removed():
    with_memory = typed("--auto", "--set", "network_settings.memory.memory_size=8", config=None)
    assert with_memory.default_settings.network_settings.memory.memory_size == 8
    without = load_settings(with_memory, {"set": {"network_settings.memory": None}})
    assert without == typed("--set", "network_settings.memory=null", config=with_memory) != with_memory


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hyperparameters.learning_rat=1", "--set: behaviors.A.hyperparameters.learning_rat .*'learning_rate'"),
        ("hyperparameters.beta=0,1", "--set: .*decimal point"),
        ("learning_rate=1", "belongs under hyperparameters"),
        ("hyperparameter.beta=1", "Did you mean 'hyperparameters'"),
        ("Aa.max_steps=1", "no behavior 'Aa'"),
        ("max_steps", "KEY=VALUE"),
        ("max_steps.x=1", "holds no settings"),
        ("network_settings.hidden_units=[1", "not valid YAML"),
        ("hyperparameters..beta=1", "not a dotted path"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(ConfigError, match=words):
        typed("--set", text, config={"behaviors": {"A": {"max_steps": 5}}})


@posix_only
def test_a_printed_command_repeats_the_overrides():
    flags = {"max_steps": 9, "set": {"network_settings.hidden_units": [8, 4], "init_path": "a b"}}
    assert typed(*shlex.split(command_line(flags))[3:]) == load_settings(CONFIG, flags)


def test_a_space_is_dotted_or_nested_and_is_not_recorded():
    space = {"hyperparameters": {"beta": {"min": "1e-3", "max": 1, "log": "yes"}}, "time_horizon": [8, 16]}
    settings = load_settings(load_settings({"tune": space}))
    assert settings.tune == {"hyperparameters.beta": Range(min=1e-3, max=1, log=True), "time_horizon": [8, 16]}
    assert "tune" not in settings.model_dump()
    for wrong, words in (({"beta": [1]}, "dotted path"), ({"time_horizon": 8}, "list of choices")):
        with pytest.raises(ConfigError, match=words):
            load_settings({"tune": wrong})
