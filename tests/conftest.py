import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

CACHE = Path.home() / ".cache"  # downloaded models are kept between runs
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real logs and format samples beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the real logs and format samples in ../shared are absent")
    return folder


@pytest.fixture(autouse=True)
def sac_home(tmp_path_factory, monkeypatch):
    """No test touches the user's own datasets, transcripts or settings."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", str(CACHE)))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(variable, raising=False)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SAC_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def main_module(monkeypatch):
    """AppTest leaves its page as ``__main__``, which a later spawned process would run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture
def sac_command(capsys):
    """Runs ``sac`` in this process, and gives its exit code, standard output and standard error."""
    from sac_analysis.cli.main import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
