"""Where output goes: pipes, links, folders and terminals without Unicode."""

import io
import os
import sys

import pytest

from sac_analysis.cli.main import main
from sac_analysis.cli.printing import print_lines, say
from sac_analysis.errors import SacError
from sac_analysis.files import write_whole
from tests.logs_by_hand import frame


def test_a_reader_that_leaves_changes_neither_the_files_nor_the_exit_code(tmp_path, monkeypatch):
    frame([["a"], ["b"]], task_text=["Do a.", "Do b."]).to_csv(tmp_path / "log.csv", index=False)
    for arguments in (["export", "--to", "csv"], ["router", "-o", tmp_path / "r"], ["inspect"]):
        reading, writing = os.pipe()
        os.close(reading)
        with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", pipe)
            with pytest.raises(SystemExit) as stop:
                main([*map(str, arguments), str(tmp_path / "log.csv")])
        assert stop.value.code == 0
    assert (tmp_path / "r").exists()


def test_letters_that_the_terminal_lacks_are_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(terminal := io.BytesIO(), "cp1252"))
    say("é → 查")
    print_lines("查")
    assert terminal.getvalue().split() == [b"\xe9", rb"\u2192", rb"\u67e5", rb"\u67e5"]


def test_a_link_is_followed_and_stays(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    write_whole(tmp_path / "link", "new", overwrite=True)
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "real").read_text()) == (True, "new")


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_whole(pipe, "new", overwrite=True)
        assert (reader.read(), pipe.is_fifo()) == ("new", True)


@pytest.mark.parametrize(
    ("name", "message"), [(".", "is a folder"), ("locked", "read-only"), ("x" * 300, "too long")]
)
def test_force_does_not_replace_just_anything(tmp_path, name, message):
    (tmp_path / "locked").touch(0o444)
    with pytest.raises(SacError, match=message):
        write_whole(tmp_path / name, "new", overwrite=True)
