"""The notebooks run in a real kernel, and show what they say."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

CLAIMS = {
    "first_run": "result.mean > 90",
    "sweep": "result.returns[3:, -1].mean() > 2 * result.returns[:3, -1].mean()",
    "own_network": "score.mean > 400",
    "changed_loss": "result.returns[:2, -1].min() > result.returns[4:, -1].max()",
}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_pictures(path):
    if path.stem == "own_network":
        pytest.importorskip("gymnax")
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {CLAIMS[path.stem]}"))
    NotebookClient(notebook, timeout=600).execute()
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert shown.count("image/png") == sum(".plot(" in cell.source for cell in notebook.cells)
    assert ("image/gif" in shown) == (path.stem == "first_run")
