"""`make test-lab`: `make lab` in a new study, driven in Chromium."""

import json
import os
import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from playwright.sync_api import expect

from paperkit.cli import main
from tests.browser import chromium
from tests.processes import kill, wait_until

NOTEBOOK = "03_player2vec"


@pytest.fixture
def study(tmp_path):
    assert main(["new", str(tmp_path / "a study")]) == 0
    return tmp_path / "a study"


@pytest.fixture
def server(study, tmp_path):
    """What the running server says of itself. The user's own `python3` kernel is one that cannot start."""
    home = tmp_path / "jupyter"
    (home / "kernels/python3").mkdir(parents=True)
    (home / "kernels/python3/kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "Another"}))
    settings = {
        "ServerApp": {"allow_root": True},
        "LabApp": {
            "open_browser": False,
            "news_url": None,
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            "extension_manager": "readonly",
        },
    }
    (home / "jupyter_lab_config.json").write_text(json.dumps(settings))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PAPERKIT", "MAKE", "PY"))}
    environment |= {f"JUPYTER_{name}_DIR": str(home) for name in ("CONFIG", "DATA", "RUNTIME")}
    with (tmp_path / "server.log").open("w") as log:
        process = subprocess.Popen(["make", "lab"], cwd=study, env=environment, stdout=log, stderr=log)
    process.output = (tmp_path / "server.log").read_text
    try:
        wait_until(lambda: "is running at" in process.output(), process)
        yield json.loads(next(home.glob("jpserver-*.json")).read_text())
    finally:
        kill(process)


@pytest.fixture
def page():
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1400, "height": 1000})


def choose(page, menu, command):
    page.locator(".lm-MenuBar-item", has_text=menu).click()
    page.locator(f'.lm-Menu-item[data-command="{command}"]').click()


def test_a_notebook_is_changed_run_and_saved(study, server, page, tmp_path):
    listening = [c.laddr.ip for c in psutil.Process(server["pid"]).net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"] and len(server["token"]) > 30
    with pytest.raises(HTTPError, match="403"):
        build_opener(ProxyHandler({})).open(f"{server['url']}api/contents")

    page.goto(f"{server['url']}?token={server['token']}")

    expect(page.locator(".jp-NotebookPanel h1")).to_contain_text("Events and sessions")
    page.locator(".jp-DirListing-item", has_text=f"{NOTEBOOK}.ipynb").dblclick()
    notebook = page.locator(".jp-NotebookPanel", has=page.locator("h1", has_text="player2vec"))
    expect(notebook.locator(".jp-Toolbar-kernelName")).to_contain_text("ipykernel")

    line = notebook.locator(".cm-line", has_text="PAPERKIT_PROFILE")
    line.click()
    for key in ("End", "Enter"):
        page.keyboard.press(key)
    page.keyboard.insert_text('profile = "smoke"')
    choose(page, "Run", "runmenu:run-all")
    expect(notebook.locator(".jp-OutputArea", has_text="runs trained")).to_be_attached(timeout=300_000)
    expect(notebook.locator(".jp-OutputArea-output", has_text="player2vec, Table 2.")).to_be_attached(timeout=300_000)
    expect(notebook.locator(".jp-OutputArea-output", has_text="the order is")).to_be_attached(timeout=300_000)
    figure = notebook.locator(".jp-RenderedImage img").last
    figure.scroll_into_view_if_needed()
    assert figure.evaluate("image => image.naturalWidth") > 500
    page.screenshot(path=tmp_path / "lab.png")

    page.keyboard.press("ControlOrMeta+s")
    expect(page.locator("#jp-bottom-panel")).to_contain_text("Saving completed")
    assert '\nprofile = "smoke"\n' in (study / f"notebooks/{NOTEBOOK}.py").read_text()
    saved = json.loads((study / f"notebooks/{NOTEBOOK}.ipynb").read_text())
    outputs = [output for cell in saved["cells"] for output in cell.get("outputs", ())]
    assert [output for output in outputs if output["output_type"] == "error"] == []
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert (study / "figures/simulated-smoke/player2vec_curves.png").exists()
