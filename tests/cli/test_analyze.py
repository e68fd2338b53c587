import json
import subprocess
import sys

import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.store.datasets import dataset_for, datasets
from sac_analysis.study import example_folder
from tests.logs_by_hand import catalog, frame, log, routine

TOOLS = [f"shop/t{n}" for n in range(12)]


@pytest.fixture
def source(tmp_path):
    texts = [f"private words of customer{n}" for n in range(120)]
    rows = frame(routine(TOOLS[:6], 120), task_text=texts, reward=[1, 1, 0] * 40)
    rows.to_csv(tmp_path / "traces.csv", index=False)
    (tmp_path / "tools.json").write_text(json.dumps(catalog(TOOLS)))
    return [tmp_path / "traces.csv", "--catalog", tmp_path / "tools.json"]


def test_json_has_the_public_keys_and_nothing_is_saved(sac_command, source, sac_home):
    status, out, _ = sac_command("analyze", *source, "--json", "--pin", "t11")
    found = json.loads(out)
    assert status == 0
    assert [t["id"] for t in found["tools"] if t["verdict"] == "drop"] == TOOLS[6:11]
    assert found["tools"][0].keys() >= {"id", "verdict", "reason", "calls", "tokens", "flags"}
    assert found["coverage"].keys() == {"estimate", "low", "high"}
    assert found["drop_risk"] == pytest.approx(1 - 0.05 ** (1 / 120))
    assert found["tokens"]["after"] == sum(
        t["tokens"] for t in found["tools"] if t["verdict"] == "keep"
    )
    assert found["off_catalog"] == {}
    assert not [path for path in sac_home.rglob("*") if path.is_file()]


def test_findings_say_how_to_see_the_actions_that_are_folded_away(sac_command):
    short, whole = (
        sac_command("findings", example_folder(), *more)[1] for more in ([], ["--details"])
    )
    assert ("Add `--details`" in short, "Switch off `cloud`" in short) == (True, False)
    assert ("Add `--details`" in whole, "Switch off `cloud`" in whole) == (False, True)


def test_a_report_is_repeatable_private_and_never_overwrites(sac_command, source, tmp_path):
    report = tmp_path / "report.html"
    assert sac_command("analyze", *source, "--report", report)[0] == 0
    first = report.read_text()
    assert "customer1" not in first
    status, _, err = sac_command("analyze", *source, "--report", report)
    assert (status, "--force" in err) == (2, True)
    sac_command("analyze", *source, "--report", report, "--force")
    assert report.read_text() == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--coverage", "90"], "coverage"),
        (["--rows", "best"], "Choose from `good`, `all` and `advantage`"),
        (["--where", "model"], "NAME=VALUE"),
        (["--client", "emacs"], "not a client"),
        (["--hard-cut"], "needs a budget"),
        (["--report", "no/such/folder/r.html"], "Could not write"),
    ],
)
def test_bad_input_exits_2_with_a_message(sac_command, source, options, message):
    status, _, err = sac_command("analyze", *source, *options)
    assert (status, message in err) == (2, True)


def test_opening_a_file_twice_saves_it_once(source):
    names = {dataset_for([str(source[0])], catalog=source[2]) for _ in range(2)}
    assert names == {dataset.name for dataset in datasets()} == {"traces"}


def test_help_imports_nothing_heavy():
    script = "import sys, sac_analysis.cli.main as m; m.build(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "duckdb", "streamlit", "numba"} & set(loaded)


def test_filters_take_periods_and_numbers():
    days = ["2026-01-01", "2026-01-02", "2026-01-03"]
    three = log([["a"], ["b"], ["c"]], timestamp=days, run=[1, 1, 2])
    assert three.where({"since": days[1], "until": days[2]}).episodes["id"].tolist() == ["e1"]
    assert three.where({"run": 2}).episodes["id"].tolist() == ["e2"]
    with pytest.raises(SacError, match="at once"):
        three.where({"run": 2, "until": days[1]})


def test_export_and_simulate_answer_in_json(sac_command, source, tmp_path):
    made = json.loads(sac_command("export", *source, "--to", "codex", "--json")[1])
    assert made["text"] == sac_command("export", *source, "--to", "codex")[1]
    written = json.loads(
        sac_command("simulate", "-o", tmp_path, "--episodes", 4, "--json", "--force")[1]
    )
    assert str(tmp_path / "traces.csv") in written["files"]


def test_check_sees_a_dropped_tool_whose_server_is_respelt(sac_command, source, tmp_path):
    sac_command("export", *source, "--to", "json", "-o", saved := tmp_path / "verdict.json")
    frame([["shop/t0", "Shop/t11"]] * 50).to_csv(later := tmp_path / "later.csv", index=False)
    status, out, _ = sac_command("check", later, "--against", saved, "--json")
    assert (status, json.loads(out)["dropped"]["tools"]) == (1, {"Shop/t11": 50})
