import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from roadeye.workspace.params_file import update_params
from tests.helpers import (
    find_free_port,
    format_tiny_settings,
    run_command,
    start_command,
    wait_for_port,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page
        browser.close()


def test_report_is_self_contained_and_escapes_file_names(page, workspace, tmp_path):
    for path in list(workspace.glob("data/raw/cracks/*/*.png")):
        path.rename(path.with_name(f"<img src=x onerror=alert(1)>{path.name}"))
    run_command("dvc", "repro", cwd=workspace)
    browser_errors = []
    page.on("console", lambda message: browser_errors.append(message.text))
    page.on("requestfailed", lambda request: browser_errors.append(request.url))
    page.goto(shutil.copy(workspace / "reports/index.html", tmp_path / "alone.html").as_uri())
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 8
    assert all(widths)
    assert "<img src=x onerror=alert(1)>" in page.locator("figcaption").first.inner_text()
    assert browser_errors == []


def test_demo_report_links_to_a_survey_report_that_loads_offline(page, tmp_path):
    overrides = [
        "models=[cracks]",
        "demo.crack_frames=12",
        "demo.lane_frames=6",
        "demo.drive_frames=3",
    ]
    settings = [f"--set={setting}" for setting in overrides] + format_tiny_settings("cracks")
    run_command("roadeye", "init", tmp_path / "ws", *settings)
    run_command("dvc", "repro", cwd=tmp_path / "ws")
    browser_errors = []
    page.on("console", lambda message: browser_errors.append(message.text))
    page.on("requestfailed", lambda request: browser_errors.append(request.url))
    page.goto((tmp_path / "ws/reports/index.html").as_uri())
    page.get_by_text("demo survey").click()
    expect(page).to_have_title("Sealed-crack survey")
    assert page.eval_on_selector("img", "image => image.naturalWidth") > 1000
    assert browser_errors == []


def test_compare_link_opens_both_runs_in_the_mlflow_ui(page, workspace):
    update_params(workspace / "params.yaml", {"cracks.calibrate.threshold": 0.77})
    run_command("dvc", "repro", cwd=workspace)
    link = re.search(r"http://\S+", run_command("roadeye", "compare", "cracks", cwd=workspace))[0]
    port = find_free_port()
    server = start_command("roadeye", "ui", "--port", port, cwd=workspace, quiet=True)
    try:
        wait_for_port(port)
        page.goto(link.replace(":5000/", f":{port}/"), timeout=90_000)
        expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible(timeout=60_000)
        expect(page.get_by_text("calibrate.threshold").first).to_be_attached()
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
