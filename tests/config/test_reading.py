from pathlib import Path

import pytest

from jaxagents import ConfigError
from jaxagents.config.load import load_settings

CLEAN = """\
# Réglages
behaviors:
  Héros du jeu:
    hyperparameters:
      buffer_size: 10000
      learning_rate: 0.0002
    network_settings:
      normalize: true
      deterministic: false
"""


def load(text, encoding="utf-8"):
    Path("c.yaml").write_bytes(text.encode(encoding))
    return load_settings("c.yaml")


def behavior(text):
    return f"behaviors:\n  A:\n    {text}\n"


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("", "", "utf-8-sig"),
        ("", "", "utf-16"),
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "  \n\n", "utf-8"),
        ("# Réglages", "---", "utf-8"),
        *[("10000", spelling, "utf-8") for spelling in ("1e4", "1.0e+4", "10_000", "10000.0", "'10000'")],
        *[("0.0002", spelling, "utf-8") for spelling in ("2e-4", "2.0E-4", ".0002")],
        *[("true", spelling, "utf-8") for spelling in ("yes", "On", "TRUE")],
        *[("false", spelling, "utf-8") for spelling in ("no", "off", "'false'")],
    ],
)
def test_files_as_people_save_them(old, new, encoding):
    clean = load(CLEAN)
    hyperparameters = clean.behaviors["Héros du jeu"].hyperparameters
    assert (hyperparameters.buffer_size, hyperparameters.learning_rate) == (10000, 2e-4)
    assert load(CLEAN.replace(old, new), encoding) == clean


def test_names_that_look_like_other_types_stay_text():
    settings = load(
        "behaviors: {No: {}, 1e3: {}}\ncheckpoint_settings: {run_id: 007}\nenv_settings: {env_args: [1.50]}"
    )
    assert list(settings.behaviors) == ["No", "1e3"]
    assert (settings.checkpoint_settings.run_id, settings.env_settings.env_args) == ("007", ["1.50"])


def test_anchors_and_merge_keys():
    settings = load(
        "behaviors:\n  A: &a {max_steps: 7, time_horizon: 3}\n  B: &b {time_horizon: 4, summary_freq: 9}\n"
        "  C: *a\n  D:\n    max_steps: 8\n    <<: [*a, *b]\n"
    )
    merged = settings.behaviors["D"]
    assert settings.behaviors["C"] == settings.behaviors["A"]
    assert (merged.max_steps, merged.time_horizon, merged.summary_freq) == (8, 3, 9)


def test_a_repeated_key_takes_its_last_value(capsys):
    assert load(behavior("max_steps: 1\n    max_steps: 2")).behaviors["A"].max_steps == 2
    assert "c.yaml:4: behaviors.A.max_steps is repeated (first on line 3)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (behavior("network_settings: {hiden_units: 3}"), "c.yaml:3: behaviors.A.network_settings.hiden_units is not"),
        (behavior("network_settings: {memory: {memory_sise: 4}}"), "Did you mean 'memory_size'?"),
        (behavior("network_settings: {max_steps: 4}"), "belongs under an entry of behaviors"),
        (behavior("self_play: {windw: 3}"), "Did you mean 'window'?"),
        (behavior("behavioral_cloning: {demo_path: d, step: 3}"), "Did you mean 'steps'?"),
        (behavior("hyperparameters: {batch_size: 20000}"), "exceeds buffer_size"),
        (behavior("reward_signals: {rnd: {network_settings: {memory: {}}}}"), "a reward signal has no memory"),
        ("torch_settings: {devise: cpu}", "Did you mean 'device'?"),
    ],
)
def test_warnings(text, warning, capsys):
    load(text)
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            behavior("max_step: 5"),
            r"^c\.yaml:3: behaviors\.A\.max_step is not a setting here\. Did you mean 'max_steps'",
        ),
        (behavior("batch_size: 5"), "belongs under hyperparameters"),
        (behavior("hyperparameters: {tau: 0.1}"), "It is for trainer_type sac"),
        (behavior("trainer_type: PPO"), "Did you mean 'ppo'"),
        (behavior("max_steps: 500,000"), "no other separator"),
        (behavior("max_steps: 500.000"), "could also separate thousands"),
        (behavior("time_horizon: 6.5"), "should be a whole number"),
        (behavior("summary_freq: 0"), "greater than or equal to 1"),
        (behavior("max_steps:"), "max_steps is empty"),
        (behavior("network_settings: {hidden_units: [8, 0]}"), "hidden_units is '0', but should be greater"),
        (behavior("network_settings: {hidden_units: wide}"), "hidden_units is 'wide', but should be a number"),
        (behavior("threaded: maybe"), "true or false"),
        (behavior("max_steps:5"), "needs 'key: value' lines"),
        (behavior("reward_signals:\n      extrinsic:\n        gamma: 0,99"), ":5: .*gamma is '0,99'.*decimal point"),
        (behavior("reward_signals:\n      extrinsic:"), r":4: .*extrinsic has nothing under it.*\{\}"),
        (behavior("reward_signals: {curiousity: {}}"), "Did you mean 'curiosity'"),
        (behavior("reward_signals: {gail: {}}"), "gail.demo_path is required"),
        (behavior("hyperparameters: {learning_rate: .nan}"), "should be a number"),
        (behavior("network_settings: {memory: {memory_size: 7}}"), "multiple of 2"),
        (behavior('init_path: "C:\\Users\\me"'), "single quotes"),
        ("behaviors:\n\tA: {}", ":2: .*tabs"),
        (behavior("max_steps:\u00a05\n    time_horizon: 3"), "no-break space"),
        ("```yaml\nbehaviors: {}\n```", ":1: .*Markdown fence"),
        ("behaviours: {}", "Did you mean 'behaviors'"),
        ("A: {trainer_type: ppo}", "indent it under 'behaviors:'"),
        ("# nothing", "holds no settings"),
        ("checkpoint_settings: {run_id: ../up}", "inside results_dir"),
        ("environment_parameters: {g: heavy}", r"environment_parameters\.g.* should be a number"),
        ("environment_parameters: {g: {sampler_type: uniform}}", "sampler_parameters is required"),
        (
            "environment_parameters: {g: {sampler_type: uniform, sampler_parameters: {min_value: 2}}}",
            "exceeds max_value",
        ),
        ("environment_parameters: {g: {curriculum: [{name: a, value: 1}, {name: b, value: 2}]}}", "but the last"),
        ("a: &a [*a]", "nests deeper"),
        pytest.param("a: " + "[" * 5000, "nests deeper", id="deep"),
        pytest.param("#" * (1 << 21), "larger than 1 MiB", id="large"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "expands to over",
            id="aliases",
        ),
    ],
)
def test_errors_say_what_where_and_how_to_mend_it(text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_other_encodings_and_missing_files():
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        load(CLEAN, "cp1252")
    with pytest.raises(ConfigError, match=r"Cannot read the config absent\.yaml"):
        load_settings("absent.yaml")
