import pytest

from jaxagents import ConfigError
from jaxagents.config.flags import parse_flags
from jaxagents.config.load import load_settings


def merged(defaults, entry):
    return load_settings({"default_settings": defaults, "behaviors": {"A": entry}}).behaviors["A"]


def with_flags(config, *argv):
    flags = parse_flags(list(argv), "test")
    assert flags.pop("config") is None
    return load_settings(config, flags)


def test_derived_defaults_follow_their_source_unless_default_settings_froze_them():
    entry = {"hyperparameters": {"learning_rate_schedule": "constant"}, "self_play": {"save_steps": 10}}
    alone, inheriting = merged(None, entry), merged({"self_play": {}}, entry)
    assert (alone.hyperparameters.beta_schedule, alone.self_play.team_change) == ("constant", 50)
    assert (inheriting.hyperparameters.beta_schedule, inheriting.self_play.team_change) == ("linear", 100_000)


def test_reward_signals_are_united_and_null_removes_a_block():
    entry = {"reward_signals": {"rnd": {}}, "network_settings": {"memory": None}}
    assert list(merged(None, entry).reward_signals) == ["rnd"]
    inheriting = merged({"network_settings": {"memory": {}, "num_layers": 5}}, entry)
    assert list(inheriting.reward_signals) == ["extrinsic", "rnd"]
    assert (inheriting.network_settings.memory, inheriting.network_settings.num_layers) == (None, 5)


def test_another_trainer_inherits_only_the_written_keys_that_it_has():
    sac = merged({"hyperparameters": {"beta": 0.1, "batch_size": 32}}, {"trainer_type": "sac"}).hyperparameters
    assert (sac.batch_size, sac.buffer_size, sac.learning_rate_schedule) == (32, 50_000, "constant")


def test_a_bare_parameter_is_a_curriculum_of_one_constant():
    (lesson,) = load_settings({"environment_parameters": {"g": "1e-3"}}).environment_parameters["g"].curriculum
    assert (lesson.value.sampler_type, lesson.value.sampler_parameters.value) == ("constant", 0.001)


def test_a_typed_flag_beats_the_file_even_at_its_default_value():
    config = {"env_settings": {"seed": 5, "num_areas": 3}, "engine_settings": {"no_graphics": True}}
    settings = with_flags(config, "--seed", "-1", "--run=x", "--torch-device", "cpu", "--env-args", "--seed", "a b")
    assert (settings.env_settings.seed, settings.env_settings.num_areas) == (-1, 3)
    assert (settings.checkpoint_settings.run_id, settings.torch_settings.device) == ("x", "cpu")
    assert settings.engine_settings.no_graphics and settings.env_settings.env_args == ["--seed", "a b"]
    assert config["env_settings"]["seed"] == 5


def test_a_bad_flag_is_named():
    with pytest.raises(ConfigError, match=r"^--num-areas: .* is 'many'"):
        with_flags({}, "--num-areas", "many")
    with pytest.raises(ConfigError, match="Did you mean 'run_id'"):
        load_settings({}, {"runid": "x"})


def test_deterministic_reaches_unlisted_behaviors():
    settings = with_flags({"default_settings": {}, "behaviors": {"A": {}}}, "--deterministic")
    assert [entry.network_settings.deterministic for entry in settings.entries.values()] == [True, True]


@pytest.mark.parametrize(
    ("written", "argv", "expected"),
    [
        ({"initialize_from": "old"}, ["--resume"], (True, None)),
        ({}, ["--resume", "--initialize-from", "old"], (True, None)),
        ({"resume": True}, ["--initialize-from", "old"], (False, "old")),
        ({"resume": True, "initialize_from": "old"}, [], (True, None)),
        ({}, ["--load"], (True, None)),
        ({}, ["--train", "--torch", "--tensorflow"], (False, None)),
    ],
)
def test_resuming_against_initialising(written, argv, expected, capsys):
    start = with_flags({"checkpoint_settings": written}, *argv).checkpoint_settings
    assert (start.resume, start.initialize_from) == expected
    assert "[WARNING]" in capsys.readouterr().err
