import os
import shutil

import pytest

from benchmarks import browser as driver


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        stop = pytest.fail if os.environ.get("SAC_REQUIRE_BROWSER") else pytest.skip
        stop("browser tests need chromium on PATH")
    with driver.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def served_home(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def address(chromium, served_home):
    with driver.dashboard(served_home) as url:
        yield url


@pytest.fixture
def page(chromium, address):
    with driver.tab(chromium, address) as page:
        yield page
