"""Each built-in task with its own config. To learn is to close 80% of the gap from random to scripted play."""

import numpy as np
import pytest
import yaml

import jaxagents
from tests.scripted import script_for
from tests.support import ROOT, mean_return, scalars

pytestmark = pytest.mark.slow
UNDER_SAC = ["3DBall", "Basic", "FoodCollector", "GridWorld", "Hallway"]


def share_of_the_gap(task, config):
    """As the trainer last reported it, and as the exported file scores."""
    np.random.seed(0)
    random, scripted = mean_return(task), mean_return(task, script_for(task))
    run = jaxagents.learn(config, f"builtin:{task}", seed=1)
    *_, reported = scalars(run.folder / task, "Environment/Cumulative Reward").values()
    exported = mean_return(task, run.models[task])
    print(f"{task}: random {random:.3f}, scripted {scripted:.3f}, reported {reported:.3f}, exported {exported:.3f}")
    return (np.array([reported, exported]) - random) / (scripted - random)


@pytest.mark.parametrize("name", [*UNDER_SAC, "3DBallHard", "Sorter", *(f"sac/{task}" for task in UNDER_SAC)])
def test_the_task_is_learnt_and_its_model_scores_as_the_trainer_did(name):
    reported, exported = share_of_the_gap(name.removeprefix("sac/"), ROOT / "configs" / f"{name}.yaml")
    assert min(reported, exported) > 0.8 and abs(reported - exported) < 0.1


@pytest.mark.parametrize(("task", "max_steps"), [("FoodCollector", 20_000), ("GridWorld", 60_000), ("Sorter", 30_000)])
def test_auto_learns_the_task_with_no_setting_but_its_length(task, max_steps):
    config = {"default_settings": {"trainer_type": "auto", "max_steps": max_steps}}
    assert share_of_the_gap(task, config).min() > 0.8


def test_hallway_is_not_learnt_without_memory():
    config = yaml.safe_load((ROOT / "configs" / "Hallway.yaml").read_text())
    del config["behaviors"]["Hallway"]["network_settings"]["memory"]
    assert share_of_the_gap("Hallway", config).max() < 0.3
