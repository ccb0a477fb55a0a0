"""A run shows itself in a real notebook."""

import nbclient
import nbformat
import pytest
from playwright.sync_api import expect

TRACE = """
import sys
import looptrace
from torch.utils.data import DataLoader

with looptrace.trace("run") as run:
    list(DataLoader(range(64), batch_size=8))
run
"""


@pytest.mark.needs("torch", "chromium")
def test_both_kinds_of_run_display_their_report(visit, tmp_path):
    cells = (TRACE, "sorted({'polars', 'plotly'} & set(sys.modules))", "looptrace.load()")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    traced, imported, loaded = (
        next(output.data for output in cell.outputs if output.output_type == "execute_result")
        for cell in notebook.cells
    )
    assert imported["text/plain"] == "[]"
    for shown in (traced, loaded):
        (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{shown["text/html"]}', "utf-8")
        frame = visit(tmp_path / "cell.html").frame_locator("iframe")
        frame.get_by_role("searchbox").fill("63")
        expect(frame.locator(".search output")).to_have_text("1 match")
