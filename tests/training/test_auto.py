"""What `trainer_type: auto` chooses, what the user's settings do to that, and how a run keeps it."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest

import jaxagents
from jaxagents import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec
from jaxagents.algos import PPO
from jaxagents.config.load import load_settings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.env.source import Report
from jaxagents.export.check import SAFEST_OPERATORS, check_model
from jaxagents.export.model import to_onnx
from jaxagents.training.assemble import assemble, coefficients_at
from jaxagents.training.auto import choice
from jaxagents.training.auto.rules import Population
from jaxagents.training.episode_length import EpisodeLength
from tests.driving import SPEC, drive, steps
from tests.export.test_model import both_outputs, random_policy
from tests.support import EVERY_SENSOR, deciding, vector_spec

AUTO = {"trainer_type": "auto"}
ALONE = Population(8)
CAMERA = BehaviorSpec([ObservationSpec((3, 64, 84), (1, 2, 2))], ActionSpec(0, (5,)))
BOTH_SIGNALS = ["extrinsic", "curiosity"]
MEMORY = {"network_settings": {"memory": {}}}


def chosen(entry=(), spec=SPEC, population=ALONE, defaults=None, **flags):
    run = load_settings({"behaviors": {"A": dict(entry)}, "default_settings": defaults}, flags)
    return choice.choose("A", run.behaviors["A"], spec, population, run)


def start(config, teams=("A?team=0",), **flags):
    """Meets the teams one after the other, and stops before any learning."""
    polls = [[Report(0, {team: steps([0, 1])})] for team in teams]
    return drive(polls, dict.fromkeys(teams, SPEC), config, **flags)[0].behaviors


def saved(run_id="ppo"):
    return load_settings(Path("results") / run_id / "configuration.yaml")


@pytest.mark.parametrize(
    ("entry", "spec", "population", "trainer", "words"),
    [
        ({}, vector_spec([5, 7], 2, (3,)), ALONE, "nsac", "fewest steps"),
        ({}, SPEC, Population(9, grouped=True), "poca", "groups"),
        ({}, SPEC, Population(8, teams=2), "ppo", "opponents"),
        ({}, SPEC, Population(8, has_rivals=True), "ppo", "opponents"),
        ({"self_play": {}}, SPEC, ALONE, "ppo", "opponents"),
        ({"self_play": None}, SPEC, Population(8, teams=2), "nsac", "fewest steps"),
        ({}, CAMERA, ALONE, "ppo", "camera"),
        ({}, EVERY_SENSOR, ALONE, "ppo", "camera"),
        (MEMORY, SPEC, ALONE, "ppo", "memory"),
        ({"network_settings": {"memory": {"sequence_length": 300}}}, SPEC, ALONE, "ppo", "memory"),
        ({"hyperparameters": {"beta": 0.1, "batch_size": 5000}}, SPEC, ALONE, "ppo", "sets beta, which nsac lacks"),
        ({"hyperparameters": {"buffer_size": 20}}, SPEC, ALONE, "ppo", "too small for a replay"),
        ({"hyperparameters": {"buffer_size": 2048, "beta": 0.1}}, SPEC, ALONE, "ppo", "sets beta, which nsac lacks"),
        ({"hyperparameters": {"buffer_size": 20, "tau": 0.5}}, SPEC, ALONE, "nsac", "fewest steps"),
        ({"hyperparameters": {"n_step": 40}}, CAMERA, ALONE, "nsac", "sets n_step, which ppo lacks"),
        ({"hyperparameters": {"tau": 0.5}} | MEMORY, SPEC, ALONE, "sac", "sets tau, which ppo lacks, and nsac has no"),
        ({"hyperparameters": {"save_replay_buffer": None}}, SPEC, ALONE, "nsac", "fewest steps"),
        ({"time_horizon": 1, "max_steps": 50}, SPEC, ALONE, "nsac", "fewest steps"),
    ],
)
def test_the_choice_fits_the_behavior_and_keeps_all_that_the_user_set(entry, spec, population, trainer, words, capsys):
    settings, reason = chosen(AUTO | entry, spec, population)
    assert settings.trainer_type == trainer and words in reason
    assert bool(settings.self_play) == (entry.get("self_play", {} if population.teams > 1 else None) is not None)
    assert bool(settings.network_settings.memory) == ("network_settings" in entry)
    assert entry.get("hyperparameters", {}).items() <= settings.hyperparameters.model_dump().items()
    assert assemble("A", spec, settings) and not capsys.readouterr().err


def test_defaults_and_entries_pass_on_only_what_was_written():
    defaults = {"hyperparameters": {"learning_rate": 0.5}, "network_settings": {"hidden_units": 7}, "max_steps": 9000}
    usual = chosen(AUTO | defaults).settings
    assert (usual.hyperparameters.learning_rate, usual.network_settings.widths) == (0.5, (7, 7))
    assert chosen(AUTO, defaults=defaults).settings == usual
    assert chosen(defaults=AUTO | defaults).settings == usual
    assert chosen({"trainer_type": "sac"}, defaults=defaults, auto=True).settings == usual
    plain = chosen({"trainer_type": "sac"}, defaults=AUTO | defaults)
    assert plain == chosen({"trainer_type": "sac"} | defaults) and plain.reason is None
    nsac = {"trainer_type": "nsac"}
    assert chosen(nsac, defaults={"trainer_type": "sac"} | defaults) == chosen(nsac | defaults)
    assert chosen(AUTO, deterministic=True).settings.network_settings.deterministic


@pytest.mark.parametrize(("entry", "flags"), [({}, {}), (AUTO, {}), ({}, {"auto": True})])
def test_auto_gives_a_behavior_the_reward_signals_that_ppo_would(entry, flags):
    curious = entry | {"reward_signals": {"curiosity": {}}}
    assert list(chosen(curious, defaults={"max_steps": 9000}, **flags).settings.reward_signals) == BOTH_SIGNALS
    assert list(chosen(curious, **flags).settings.reward_signals) == ["curiosity"]


def test_a_signals_network_suits_the_sensors_too():
    small_grid = BehaviorSpec([ObservationSpec((2, 7, 7), (1, 2, 2))], ActionSpec(0, (5,)))
    signals = {"extrinsic": {}, "curiosity": {}, "rnd": {"network_settings": {"normalize": False}}}
    settings = chosen(AUTO | {"reward_signals": signals}, small_grid).settings
    networks = [settings.reward_signals[name].network_settings for name in ("curiosity", "rnd")]
    assert [network.normalize for network in networks] == ["exact", False] and assemble("A", small_grid, settings)


def test_a_replay_holds_whole_sequences_and_both_teams_get_a_turn():
    assert chosen(AUTO | MEMORY | {"hyperparameters": {"tau": 0.5}}).settings.time_horizon == 64
    for self_play, team_change in (({}, 2000), ({"save_steps": 100}, 500), ({"team_change": 7}, 7)):
        assert chosen(AUTO | {"max_steps": 8000, "self_play": self_play}).settings.self_play.team_change == team_change


def test_a_later_run_keeps_the_networks_but_not_the_strengths_and_bounds_new_cloning():
    small = AUTO | {"network_settings": {"hidden_units": 4}}
    first = {"extrinsic": {"strength": 0}, "curiosity": {"network_settings": {"hidden_units": 6}}}
    start({"default_settings": small | {"reward_signals": first}})
    later = {"reward_signals": {name: {} for name in first}, "behavioral_cloning": {"demo_path": "a.demo"}}
    settings = chosen(small | later, initialize_from="ppo", run_id="next").settings
    network = settings.reward_signals["curiosity"].network_settings
    assert settings.reward_signals["extrinsic"].strength == 1
    assert (network.hidden_units, network.normalize) == (
        6,
        "exact",
    )
    assert (settings.behavioral_cloning.num_epoch, settings.behavioral_cloning.samples_per_update) == (1, 128)


def test_gamma_follows_the_episodes_unless_the_user_sets_it():
    def gammas(entry, *lengths):
        settings = chosen(AUTO | entry, CAMERA).settings
        schedule = assemble("A", CAMERA, settings).coefficient_schedule
        return [coefficients_at(schedule, settings, 0, length).gamma.item() for length in lengths]

    lengths = EpisodeLength(), EpisodeLength(30, 10), EpisodeLength(2500, 100), EpisodeLength(5000, 10)
    assert gammas({}, *lengths) == pytest.approx([0.99, 0.9, 0.96, 0.99])
    assert gammas({"reward_signals": {"extrinsic": {"gamma": 0.999}}}, *lengths) == pytest.approx([0.999] * 4)
    assert EpisodeLength(10_000, 400).faded().added(steps=2500) == (5000, 100)


@pytest.mark.parametrize("defaults", [AUTO | MEMORY, MEMORY])
def test_a_dump_leaves_open_what_the_config_did(defaults):
    settings = load_settings({"default_settings": defaults, "behaviors": {"A": AUTO | {"max_steps": 5}}})
    Path("c.yaml").write_text(dump_yaml(settings.model_dump()))
    assert load_settings("c.yaml").model_dump()["behaviors"] == {
        "A": AUTO | MEMORY | {"hyperparameters": {}, "max_steps": 5}
    }


@pytest.mark.parametrize(
    ("hyperparameters", "words"),
    [
        ({"beta": 0.1, "tau": 0.1}, r"c.yaml:5: .*beta and tau belong to different trainers"),
        ({"learning_rat": 1}, r"c.yaml:5: .*Did you mean 'learning_rate'"),
        ({"n_step": 0}, r"c.yaml:5: .*n_step is .0., but"),
    ],
)
def test_faults_are_found_before_any_player_starts(hyperparameters, words):
    Path("c.yaml").write_text(dump_yaml({"behaviors": {"A": AUTO | {"hyperparameters": hyperparameters}}}))
    with pytest.raises(ConfigError, match=words):
        load_settings("c.yaml")


def test_a_run_prints_and_records_its_choices_and_keeps_them_under_other_rules(monkeypatch, capsys):
    config = {"default_settings": AUTO | {"network_settings": {"hidden_units": 4}}}
    first = {name: behavior.settings for name, behavior in start(config, ("A?team=0", "B?team=0")).items()}
    output = capsys.readouterr().out
    assert "For B, auto chose nsac: layers of 4 and 4" in output and output.count("The reason: ") == 2
    assert saved().behaviors == first

    monkeypatch.setattr(choice, "pick_trainer", lambda *_: ("ppo", "the rules have changed"))
    assert start(config, resume=True)["A"].settings == first["A"]
    assert saved().behaviors == first and "changes the run's settings" not in capsys.readouterr().out
    assert start(config, initialize_from="ppo", run_id="next")["A"].settings == first["A"]
    assert "From random weights it would get ppo" in capsys.readouterr().err
    config["default_settings"]["hyperparameters"] = {"tau": 0.5}
    assert start(config, resume=True)["A"].settings.hyperparameters.tau == 0.5
    config["default_settings"]["hyperparameters"] = {"beta": 0.5}
    with pytest.raises(ConfigError, match="keeps its nsac, which has no beta"):
        start(config, resume=True)


@pytest.mark.parametrize(("max_steps", "warns"), [(2000, True), (3000, False)])
def test_a_run_that_is_too_short_for_its_buffer_says_so_at_the_start(max_steps, warns, capsys):
    start({"default_settings": AUTO | {"max_steps": max_steps, "self_play": {"team_change": 500}}})
    assert (
        "steps left until max_steps, but first learns after a buffer_size of 2,048" in capsys.readouterr().err
    ) == warns


def test_groups_and_teams_are_seen_in_the_first_report(capsys):
    grouped = deciding([0, 1], np.ones((2, 1)), group=3), steps([])[1]
    teams = {"A?team=0": grouped, "A?team=1": grouped}
    config = {"default_settings": {"network_settings": {"hidden_units": 4, "num_layers": 1}}}
    session, _ = drive([[Report(0, teams)]], dict.fromkeys(teams, SPEC), config, auto=True)
    output = capsys.readouterr()
    assert session.behaviors["A"].pool and "auto chose poca with self_play" in output.out
    assert "several teams" not in output.err


@pytest.mark.usefixtures("forget_registrations")
def test_plugins_keep_the_names_that_they_were_free_to_take():
    jaxagents.register("nsac")(PPO)
    assert type(assemble("A", SPEC, chosen({"trainer_type": "nsac"}).settings).algorithm) is PPO
    with pytest.raises(ConfigError, match="a plugin has that name"):
        chosen(AUTO)
    jaxagents.register("auto")(PPO)
    assert chosen(AUTO).reason is None
    with pytest.raises(ConfigError, match="--auto cannot be used"):
        chosen(auto=True)


def operations(model):
    """Counts a multiplication and an addition for each term of a product, and one for any other value computed."""
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(model).graph
    described = [*graph.input, *graph.value_info, *graph.output]
    shapes = {each.name: [dim.dim_value or 1 for dim in each.type.tensor_type.shape.dim] for each in described}
    shapes |= {each.name: list(each.dims) for each in graph.initializer}
    total = 0
    for node in graph.node:
        terms = 0.5
        if node.op_type in ("Gemm", "MatMul"):
            terms = shapes[node.input[0]][-1]
        elif node.op_type == "Conv":
            terms = math.prod(shapes[node.input[1]][1:])
        total += 2 * terms * math.prod(shapes[node.output[0]])
    return total


@pytest.mark.parametrize(
    ("spec", "entry"),
    [
        (vector_spec([1], 39, (3,)), {}),
        (CAMERA, {}),
        (SPEC, MEMORY),
        (EVERY_SENSOR, {"network_settings": {"vis_encode_type": "match3"}}),
    ],
)
def test_a_model_has_the_safest_operators_and_under_twice_the_default_cost(spec, entry):
    actors = [assemble("A", spec, chosen(each, spec).settings).algorithm.actor for each in (AUTO | entry, entry)]
    model, default = (to_onnx(actor, random_policy(actor)) for actor in actors)
    assert {node.op_type for node in model.graph.node} <= SAFEST_OPERATORS and not check_model(
        model.SerializeToString()
    )
    assert operations(model) < 2 * operations(default)


def test_onnxruntime_agrees_on_normalised_layers():
    spec = BehaviorSpec([ObservationSpec((5,)), ObservationSpec((2, 20, 24), (1, 2, 2))], ActionSpec(2, (3,)))
    actor = assemble("A", spec, chosen({"trainer_type": "nsac"}, spec).settings).algorithm.actor
    rng = np.random.default_rng(0)
    obs = [np.float32(rng.normal(size=(20, *sensor.shape))) for sensor in spec.observation_specs]
    distribution, outputs = both_outputs(actor, random_policy(actor), obs, np.zeros((20, 3), bool))
    np.testing.assert_allclose(outputs["deterministic_continuous_actions"], np.tanh(distribution.mean), atol=1e-4)
    np.testing.assert_array_equal(outputs["deterministic_discrete_actions"], distribution.mode().discrete)


@pytest.mark.parametrize(
    ("goal", "network", "conditioning", "widths"),
    [
        ((2,), {}, "hyper", (128, 32, 32)),
        ((2,), {"num_layers": 1}, "hyper", (128,)),
        ((2,), {"hidden_units": 512}, "none", (512, 512)),
        ((2,), {"goal_conditioning_type": "none"}, "none", (128, 128)),
        ((3, 2), {}, "none", (128, 128)),
    ],
)
def test_a_goal_beside_a_camera_steers_a_narrow_hypernetwork(goal, network, conditioning, widths):
    sensor = ObservationSpec(goal, (4, 1)[-len(goal) :], observation_type=1)
    spec = BehaviorSpec([*CAMERA.observation_specs, sensor], CAMERA.action_spec)
    settings = chosen(AUTO | {"network_settings": network}, spec).settings
    assert settings.network_settings.goal_conditioning_type == conditioning
    assert assemble("A", spec, settings).algorithm.actor.architecture.widths == widths


def test_nsacs_settings_reach_its_learner():
    traced = {"continuous_entropy": -0.25, "discrete_entropy": 0.5, "advantage_learning": 0.125, "tau": 0.75}
    entry = AUTO | {"hyperparameters": traced | {"max_discrete_entcoef": 0.5}}
    algorithm, schedule, _ = assemble("A", SPEC, chosen(entry).settings)
    assert traced.items() <= schedule.start._asdict().items() and algorithm.max_discrete_entcoef == 0.5
