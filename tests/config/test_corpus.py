import csv
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from jaxagents import ConfigError
from jaxagents.__main__ import main
from jaxagents.config.load import load_settings
from jaxagents.config.yaml_file import dump_yaml

CAUSES = {
    "bad_schedule_name": ":12: .*learning_rate_schedule is 'linear_decay', but should be 'linear' or 'constant'",
    "old_2020_default_key": r":32: behaviors\.Spy\.default is not a setting",
    "pre_r3_many_brains": ":1: .*flat format",
    "pre_r3_self_play": ":1: .*flat format",
    "results_python_object_tag": ":2: behaviors has the tag !!python/object",
    "sac_unknown_key": ":13: .*train_interval is not a setting",
    "sequence_longer_than_batch": ":19: .*sequence_length is 1500, which exceeds batch_size",
    "yaml_syntax_error": ":47: .*merge conflict",
}
DEPRECATED = {"framework", "encoding_size", "train_model"}
OURS = {
    "scale_settings",
    "activation",
    "max_grad_norm",
    "float_image_order",
    "statistic",
    "target_return",
    "return_window",
}


@pytest.fixture(scope="module")
def accepted(corpus):
    with (corpus / "MANIFEST.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["file"].startswith("configs/")]
    paths = [corpus / row["file"] for row in rows if row["reference_cli"] == "accepted"]
    assert (len(paths), len(rows)) == (73, 73 + len(CAUSES))
    return paths


def test_what_ml_agents_accepts_passes_check(accepted, capsys):
    for path in accepted:
        main(["check", str(path)])
        assert "is valid" in capsys.readouterr().out


@pytest.mark.parametrize("name", CAUSES)
def test_what_ml_agents_refuses_gets_its_cause(corpus, name):
    with pytest.raises(ConfigError, match=CAUSES[name]):
        load_settings(corpus / "configs" / "community" / f"{name}.yaml")


def assert_kept(written, resolved, where):
    if isinstance(written, dict):
        for key in set(written) & set(resolved) - DEPRECATED:
            assert_kept(written[key], resolved[key], f"{where}/{key}")
    elif not isinstance(resolved, dict | list):
        assert resolved == (
            float(written) if isinstance(written, str) and not isinstance(resolved, str) else written
        ), where


def test_every_value_is_the_one_that_pyyaml_reads_and_survives_being_written_out(accepted):
    for path in accepted:
        settings = load_settings(path)
        assert_kept(yaml.safe_load(path.read_bytes()), settings.model_dump(), path.name)
        Path("again.yaml").write_text(dump_yaml(settings.model_dump()), encoding="utf-8")
        assert load_settings("again.yaml") == settings
        assert yaml.safe_load(Path("again.yaml").read_bytes()) == settings.model_dump()


RESOLVE_WITH_ML_AGENTS = """
import json, sys
from mlagents.trainers import learn, settings
resolved = []
for path in sys.argv[1:]:
    settings.TrainerSettings.default_override = None
    resolved.append(learn.parse_command_line([path]).as_dict())
with open("resolved.json", "w") as file:
    json.dump(resolved, file)
"""


@pytest.mark.slow
def test_settings_resolve_as_in_ml_agents(accepted, peer):
    def current(pairs):
        return {key: value for key, value in pairs if key not in DEPRECATED | OURS}

    subprocess.run([peer / "python", "-c", RESOLVE_WITH_ML_AGENTS, *accepted], check=True)
    resolved = json.loads(Path("resolved.json").read_text(), object_pairs_hook=current)
    for path, theirs in zip(accepted, resolved, strict=True):
        assert json.loads(json.dumps(load_settings(path).model_dump()), object_pairs_hook=current) == theirs, path
