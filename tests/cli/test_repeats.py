"""A command that is repeated on a dataset says the same at once, and never what is out of date."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from sac_analysis import cache
from sac_analysis.errors import SacError
from sac_analysis.logs.store import dataset_files
from sac_analysis.logs.store.datasets import import_dataset, remove_dataset, undo_import
from sac_analysis.study import open_study
from tests.logs_by_hand import catalog, frame, routine

TOOLS = [f"shop/t{n}" for n in range(8)]
HEAVY = {"numpy", "pandas", "duckdb", "pyarrow", "scipy", "numba", "plotly", "genai_prices", "mcp"}
IN_A_NEW_PROCESS = """
import contextlib, io, json, sys
from sac_analysis.cli.main import main

printed = []
for arguments in json.loads(sys.argv[1]):
    out = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(out), contextlib.suppress(SystemExit):
        main(arguments)
    printed.append(out.buffer.getvalue().decode())
print(json.dumps([printed, list(sys.modules)]))
"""


def in_a_new_process(*commands):
    """What each printed, and all modules and packages that were imported."""
    run = [sys.executable, "-c", IN_A_NEW_PROCESS, json.dumps(commands)]
    printed, modules = json.loads(subprocess.check_output(run))
    return printed, set(modules)


@pytest.fixture
def rows():
    rows = frame(routine(TOOLS[:4], 40), reward=[1, 1, 0, 1] * 10, model=["a"] * 20 + ["b"] * 20)
    import_dataset(rows, "shop", catalog=catalog(TOOLS))
    return rows


def test_a_repeated_command_prints_the_same_and_imports_nothing_heavy(rows, sac_command):
    commands = [
        [name, "shop", *arguments, *form]
        for name, *arguments in (
            ["findings"], ["analyze"], ["diagnose"], ["inspect"], ["export", "--to", "csv"],
            ["compare", "--by", "model", "a", "b"], ["show", str(rows["episode_id"].iloc[0])],
        )
        for form in ([], ["--json"])
    ]  # fmt: skip
    first = [sac_command(*command)[1] for command in commands]
    again, modules = in_a_new_process(*commands)
    assert all(first)
    assert again == first
    assert not HEAVY & modules


def test_a_first_verdict_imports_only_what_it_needs(rows):
    (verdict,), modules = in_a_new_process(["analyze", "shop"])
    assert "shop/t0" in verdict
    parts = ("router", "simulate", "compare", "diagnostics.conditions", "diagnostics.belief")
    unwanted = {"mcp", "scipy.optimize", "scipy.stats", *(f"sac_analysis.{p}" for p in parts)}
    assert not unwanted & modules


def test_a_saved_verdict_in_another_form_needs_neither_the_log_nor_the_solver(rows, sac_command):
    commands = [["analyze", "shop", "--json"], ["export", "shop", "--to", "csv"]]
    sac_command("analyze", "shop")
    printed, modules = in_a_new_process(*commands)
    assert not {"duckdb", "numba", "scipy.linalg", "joblib"} & modules
    import_dataset("shop", "copy")
    fresh = [sac_command(name, "copy", *options)[1] for name, _, *options in commands]
    assert json.loads(printed[0])["tools"] == json.loads(fresh[0])["tools"]
    assert printed[1] == fresh[1]


def test_other_data_options_or_files_give_a_new_answer(rows, sac_command, tmp_path, monkeypatch):
    def found(*options, command="inspect"):
        return json.loads(sac_command(command, "shop", "--json", *options)[1])

    assert [found()["episodes"], found("--where", "model=a")["episodes"]] == [40, 20]
    import_dataset(rows.assign(episode_id="new-" + rows["episode_id"].astype(str)), "shop")
    assert found()["episodes"] == 80
    undo_import("shop")
    assert found()["episodes"] == 40

    for size in (9, 10):
        (file := tmp_path / "tools.json").write_text(
            json.dumps(catalog([f"shop/t{n}" for n in range(size)]))
        )
        assert len(found("--catalog", file, command="analyze")["tools"]) == size

    compared = []
    for reward in (0, 1):
        rows.assign(reward=reward).to_csv(tmp_path / "other.csv", index=False)
        compared.append(found("--with", tmp_path / "other.csv", command="compare")["finding"])
    assert compared[0] == "worse" != compared[1]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop").mkdir()
    rows[rows["model"] == "a"].to_csv(tmp_path / "shop" / "traces.csv", index=False)
    assert found()["episodes"] == 20


def test_a_repeated_export_writes_its_file_but_replaces_none_unasked(rows, sac_command, tmp_path):
    command = ["export", "shop", "--to", "csv", "-o", file := tmp_path / "tools.csv"]
    assert sac_command(*command)[0] == 0
    written = file.read_text()
    file.write_text("mine")
    assert (sac_command(*command)[0], file.read_text()) == (2, "mine")
    _, modules = in_a_new_process([*map(str, command), "--force"])
    assert file.read_text() == written
    assert not HEAVY & modules


def test_a_new_dataset_under_an_old_name_gives_a_new_answer(rows, sac_command):
    before = sac_command("inspect", "shop")
    remove_dataset("shop")
    assert sac_command("inspect", "shop")[0] == 2
    import_dataset(rows[rows["model"] == "a"], "shop")
    assert "40 episodes" in before[1]
    assert "20 episodes" in sac_command("inspect", "shop")[1]


def test_results_are_private_and_a_late_one_does_not_outlive_its_dataset(rows, sac_command):
    sac_command("analyze", "shop")
    folder = dataset_files.results_folder("shop")
    modes = {path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())}
    assert modes == {0o700, 0o600} or sys.platform == "win32"
    study = open_study(["shop"])
    study.usage()
    remove_dataset("shop")
    study.findings()
    assert not dataset_files.folder_of("shop").exists()


def test_saved_results_are_never_mixed_with_a_later_import(rows, sac_command):
    sac_command("analyze", "shop")
    study = open_study(["shop"])
    study.sweep()
    import_dataset(rows.assign(episode_id="new-" + rows["episode_id"].astype(str)), "shop")
    with pytest.raises(SacError, match="An import changed"):
        study.usage()


@pytest.mark.parametrize("library", ["numpy", "genai-prices"])
def test_nothing_is_replayed_after_a_library_is_upgraded(rows, sac_command, monkeypatch, library):
    def files_after_a_command():
        cache.code_version.cache_clear()
        sac_command("inspect", "shop")
        cache.code_version.cache_clear()
        return len(list(dataset_files.results_folder("shop").iterdir()))

    assert files_after_a_command() == files_after_a_command() == 1
    monkeypatch.setattr(cache, "version", lambda name: "99" if name == library else version(name))
    assert files_after_a_command() == 2
