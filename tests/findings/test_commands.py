"""`check` and `init` on scenes, models and configs."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from jaxagents.__main__ import main
from jaxagents.commands.init import _as_key
from jaxagents.config import schema
from jaxagents.config.load import load_settings
from jaxagents.config.yaml_file import dump_yaml
from tests.support import ROOT
from tests.test_commands import failure, write

FAULTY = """\
behaviors:
  A:
    trainer_type: sca
    hyperparameters: {tau: 0.1}
    max_steps: many
    network_settings:
      hidden_units: -1
    reward_signals:
      gail:
        strength: high
  B:
    hyperparameters:
      learning_rte: 0.1
      batch_size: 1.5
    behavioral_cloning:
      demo_path: [1]
env_settings:
  num_envs: 0
"""


def test_a_sound_scene_is_described_and_passes(capsys):
    main(["check", "--env", "builtin:FoodCollector", "--seed", "1", "--steps", "2000"])
    output = capsys.readouterr().out
    assert "Behavior FoodCollector: 16 agents, 2,000 steps at random" in output
    assert "Actions: 2 continuous, and discrete branches of 2 choices" in output and "0 warnings and 1 note" in output
    assert "too few to judge whether its values change" in output
    assert not Path("results").exists()


def test_a_warning_fails_a_scene_but_not_a_valid_config(capsys):
    config = write({"default_settings": {"hyperparameters": {"learning_rate": 0.3, "beta": 5, "epsilon": 20}}})
    main(["check", config])
    assert capsys.readouterr().err.count("setting-implausible") == 3
    with pytest.raises(SystemExit, match="1"):
        main(["check", config, "--env", "builtin:FoodCollector", "--steps", "1100", "--json"])
    document = json.loads(capsys.readouterr().out)
    *warnings, note = document["findings"]
    keys = [finding["setting"].removeprefix("hyperparameters.") for finding in warnings]
    assert note["kind"] == "short-look"
    assert document["format_version"] == 1 and keys == ["learning_rate", "beta", "epsilon"]
    assert document["behaviors"]["FoodCollector"]["sensors"][0]["shape"] == [3]


def test_all_errors_of_a_config_come_at_once_and_none_is_made_up(capsys):
    Path("c.yaml").write_text(FAULTY)
    head, *faults = failure(capsys, "check", "c.yaml").splitlines()
    assert "c.yaml has 9 errors" in head
    assert [int(fault.split(":")[1]) for fault in faults] == [3, 5, 7, 9, 10, 13, 14, 16, 18]


def test_a_warning_that_lies_behind_an_error_is_given_once(capsys):
    lines = ["default_settings:", "hyperparameters: {batch_size: big}", "network_settings: {normalise: true}"]
    Path("c.yaml").write_text("\n  ".join([*lines, "max_steps: many"]))
    with pytest.raises(SystemExit):
        main(["check", "c.yaml"])
    assert capsys.readouterr().err.count("Did you mean 'normalize'") == 1


def test_a_model_is_compared_with_the_scene(corpus, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["check", str(corpus / "onnx" / "discrete.onnx"), "--env", "builtin:FoodCollector"])
    output = capsys.readouterr().out
    assert "model-mismatch" in output and "Its continuous actions: 0. The behavior's: 2." in output


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["check"], "Give a file"),
        (["check", "."], "not one run's folder"),
        (["check", "c.yaml", "--no-graphics"], "needs --env or --editor"),
        (["check", "--env", "Game", "--editor"], "Give one of them"),
        (["check", "a.demo", "--env", "Game"], "checked alone"),
        (["init"], "Name the scene"),
        (["init", "--editor", "-o", "Game.exe"], "should end in .yaml"),
    ],
)
def test_options_that_would_do_nothing_are_refused(argv, words, capsys):
    assert words in failure(capsys, *argv)


def test_init_writes_a_config_that_suits_the_scene_and_replaces_none(capsys):
    main(["init", "--env", "builtin:SoccerTwos", "--steps", "200"])
    text = Path("config.yaml").read_text(encoding="utf-8")
    assert "Here that means poca with self-play" in text and schema.PATH.as_uri() in text
    assert load_settings("config.yaml").behaviors["SoccerTwos"].trainer_type == "auto"
    assert "config.yaml exists" in failure(capsys, "init", "--env", "builtin:Basic")
    assert Path("config.yaml").read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    "name", ["My Agent", "3DBall", "007", "1e4", "no", "a: b #c", 'x"\n\\y\u2028', "Küche 🚗", "0xAB"]
)
def test_a_name_stays_text_in_a_config(name):
    Path("c.yaml").write_text(f"behaviors:\n  {_as_key(name)}: {{}}\n", encoding="utf-8")
    assert list(load_settings("c.yaml").behaviors) == [name]
    assert list(yaml.safe_load(Path("c.yaml").read_bytes())["behaviors"]) == [name]


def test_the_schema_is_up_to_date_and_agrees_with_the_settings():
    shipped = json.loads(schema.PATH.read_bytes())
    for name, definition in schema.schema()["$defs"].items():  # Versions of pydantic spell the rest differently.
        keys = [list(each.get("properties", ())) for each in (definition, shipped["$defs"][name])]
        assert keys[0] == keys[1], "Write it again."
    validator = jsonschema.Draft7Validator(shipped)
    for path in (ROOT / "configs").rglob("*.yaml"):
        validator.validate(yaml.safe_load(dump_yaml(load_settings(path).model_dump())))
    validator.validate({"environment_parameters": {"mass": 2}, "default_settings": {"trainer_type": "auto"}})
    for entry in ({"max_step": 1}, {"time_horizon": 0}, {"trainer_type": "sac", "hyperparameters": {"beta": 0.1}}):
        assert not validator.is_valid({"behaviors": {"A": entry}})
