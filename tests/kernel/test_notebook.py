"""The guide's notebook, and Jupyter's other requests, through Jupyter's own clients."""

import re

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

from tests.docs.pages import blocks
from tests.support.cli import emulated_user
from tests.support.digits import copy_digits
from tests.support.programs import REPO

KERNEL = "onepod-emulated"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    with emulated_user(folder) as user, pytest.MonkeyPatch.context() as patch:
        copy_digits(user)
        patch.setenv("JUPYTER_DATA_DIR", str(folder / "jupyter"))
        user("up")
        user("kernel", "install", JUPYTER_DATA_DIR=str(folder / "jupyter"))
        yield user


def test_the_guides_model_goes_on_with_an_edited_loss(user):
    load, train = blocks(REPO / "docs/guides/live.md", "python")
    elsewhere = "import os\nif os.environ['ONEPOD_WORKER'] == '2': plt.plot([1])"
    last = "%%on 0\nprint(losses[0], losses[19], losses[20])"
    cells = [nbformat.v4.new_code_cell(code) for code in (load, train, train, last, elsewhere)]
    source = user.folder / "train.py"

    def edit(cell_index, **_):
        if cell_index == 2:
            source.write_text(source.read_text().replace("-jnp.mean", "-0.5 * jnp.mean"))

    notebook = nbformat.v4.new_notebook(cells=cells)
    options = {"kernel_name": KERNEL, "resources": {"metadata": {"path": str(user.folder)}}}
    NotebookClient(notebook, timeout=300, on_cell_execute=edit, **options).execute()
    nbformat.validate(notebook)
    assert cells[0].outputs[-1].data["text/plain"] == "[0-3] ((64, 128), (64, 8))"
    plots = [sum("image/png" in o.get("data", ()) for o in cell.outputs) for cell in cells]
    assert plots == [0, 1, 1, 0, 1]
    assert [output.output_type for output in cells[1].outputs].count("execute_result") == 1
    first, before, after = map(float, cells[3].outputs[0].text.split())
    assert before < first / 2
    assert 0.4 * before < after < 0.5 * before


def test_completion_help_input_interrupt_restart_and_a_deleted_pod(user):
    manager = KernelManager(kernel_name=KERNEL)
    manager.start_kernel(cwd=user.folder)
    client, said = manager.client(), []

    def hear(message):
        said.append(message["content"].get("text", ""))
        if "sleeping" in said[-1]:
            manager.interrupt_kernel()

    def run(code):
        said.clear()
        hooks = {"output_hook": hear, "stdin_hook": lambda _: client.input("typed")}
        return client.execute_interactive(code, allow_stdin=True, timeout=60, **hooks)["content"]

    try:
        client.wait_for_ready(60)
        assert run("a_long_name = input()")["status"] == "ok"
        assert client.complete("a_lo", reply=True)["content"]["matches"] == ["a_long_name"]
        help = client.inspect("a_long_name", reply=True)["content"]["data"]["text/plain"]
        assert "typed" in help
        assert (
            run("import time; print('sleeping'); time.sleep(600)")["ename"] == "KeyboardInterrupt"
        )
        manager.restart_kernel()
        client.wait_for_ready(60)
        assert re.search("a_long_name.* not defined", run("a_long_name")["evalue"])
        with (user.folder / "onepod.toml").open("a") as file:
            file.write("[env]\nADDED = 'since'\n")
        run("%restart")
        assert run("import os; os.environ['ADDED']")["status"] == "ok"
        user("down", "--yes")
        assert "onepod up" in run("1")["evalue"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
