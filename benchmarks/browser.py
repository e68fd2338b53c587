"""A dashboard of our own on loopback, and Chromium to drive it. Tests use these too."""

from __future__ import annotations

import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

TITLES = (
    "Verdict", "Overview", "Data", "Runs", "Stability", "Value", "Belief", "Router", "Compare",
    "Path", "Conditions", "Lab",
)  # fmt: skip
_FLAGS = ["--disable-background-networking", "--disable-component-update"]
_SETTLED = """() => {
    const app = document.querySelector('[data-testid=stApp]');
    const busy = document.querySelector('[class*=st-key-working_], [data-testid=stSkeleton]');
    const idle = app && app.dataset.testScriptState === 'notRunning' && !busy
        && document.querySelector('[data-testid=stMain] :is(h1, [data-testid=stAlert])');
    window.idleSince = idle ? window.idleSince || performance.now() : 0;
    return idle && performance.now() - window.idleSince > 350;
}"""


@contextmanager
def dashboard(home: Path, *arguments: str, command: str | None = None) -> Iterator[str]:
    """Run ``sac open`` with its datasets in ``home``, and give its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = [command] if command else [sys.executable, "-m", "sac_analysis"]
    with subprocess.Popen(
        [*program, "open", *arguments, "--no-browser", "--port", str(port)],
        env=os.environ | {"SAC_HOME": str(home), "HOME": str(home)},
        cwd=home,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            assert server.stdout is not None
            if not any("is running at" in line for line in server.stdout):
                raise RuntimeError("The dashboard did not start.")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS)


@contextmanager
def tab(browser: Browser, allowed: str, **options: Any) -> Iterator[Page]:
    """A page on which a request to anywhere but ``allowed`` is stopped, and is an error."""
    options.setdefault("viewport", {"width": 1366, "height": 900})
    outside: list[str] = []

    def stop(route: Any) -> None:
        outside.append(route.request.url)
        route.abort()

    with browser.new_context(**options) as context:
        context.route(lambda url: not url.startswith((allowed, "blob:", "data:")), stop)
        context.set_default_timeout(120_000)
        yield context.new_page()
    if outside:
        raise AssertionError(f"The page made outside requests: {outside}")


def settle(page: Page) -> str:
    """Wait until the page has no work left, and give its text. A crash is an error."""
    page.evaluate("window.idleSince = 0")
    page.wait_for_function(_SETTLED, polling=50)
    if page.get_by_test_id("stException").count():
        raise AssertionError("The page raised an exception; see the server's output.")
    return page.get_by_test_id("stMain").inner_text()


def visit(page: Page, title: str) -> str:
    """Click a page in the navigation, and give its text once it has settled."""
    page.get_by_test_id("stSidebarNav").get_by_role("link", name=title, exact=True).click()
    return settle(page)


def pick(page: Page, label: str | re.Pattern[str], option: str) -> str:
    """Choose the option that starts with this text, and give the page's text once settled."""
    box = page.get_by_role("combobox", name=label)
    box.scroll_into_view_if_needed()
    settle(page)  # A scroll that ends after the click would close the list.
    box.click()
    page.get_by_role("option", name=re.compile(f"^{option}")).click()
    return settle(page)


def upload(page: Page, address: str, folder: Path) -> str:
    """Import a folder's traces, catalog and offered table on the Data page, under its name."""
    page.goto(f"{address}/data?dataset=")  # On the example, the form is unfolded.
    settle(page)
    for file in map(folder.joinpath, ("traces.csv", "catalog.json", "offered.csv")):
        if file.exists():
            page.locator(f".st-key-upload_{file.stem} input[type=file]").set_input_files(file)
            page.get_by_text(file.name, exact=True).first.wait_for()
            settle(page)
    page.get_by_label("Dataset name").fill(folder.name)
    page.get_by_label("Dataset name").press("Enter")
    settle(page)
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("button", name="See the verdict").wait_for()
    return settle(page)


def download(page: Page, button: str) -> str:
    """Click a download button, and give the file's text."""
    with page.expect_download() as started:
        page.get_by_role("button", name=button, exact=True).click()
    return started.value.path().read_text("utf-8")
