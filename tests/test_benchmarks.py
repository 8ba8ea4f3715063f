import json
from pathlib import Path

import pytest

from benchmarks.__main__ import main
from benchmarks.cases import CASES


@pytest.mark.slow
def test_every_case_is_measured_and_written_with_its_machine():
    main(["--widths", "8", "--sizes", "64", "--seconds", "0", "--output", "out"])
    report = json.loads(Path("out/benchmarks.json").read_text())
    assert [each["case"] for each in report["results"]] == list(CASES) and {"device", "jax"} < set(report["machine"])
    assert all(each["steps_per_s"] > 0 for each in report["results"])
    assert Path("out/benchmarks.png").read_bytes().startswith(b"\x89PNG")
