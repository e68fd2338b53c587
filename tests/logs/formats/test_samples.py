"""Real files, and small ones of the kinds that broke other readers, against their true counts."""

import json
from pathlib import Path

import pytest

from sac_analysis import read
from sac_analysis.errors import SacError
from sac_analysis.logs.summary import summarize

LISTED = Path(__file__).resolve().parents[4] / "shared/cases/expected.json"
CASES = json.loads(LISTED.read_text()) if LISTED.exists() else {}


def counts(path, expected):
    found = summarize(read(path, score="" if "native" in path.parts else None)).to_dict()
    return {key: found[key] for key in expected}


def test_real_files(shared):
    for entry in json.loads((shared / "native/manifest.json").read_text())["files"]:
        path = shared / "native" / entry["path"]
        if entry["kind"] == "catalog":
            log = read(shared / "cases/csv_title_row.csv", catalog=path)
            assert log.n_tools == entry["tools"], path
            continue
        by_tool = {
            name.removeprefix("mcp__").replace("__", "/"): calls
            for name, calls in entry["calls_by_tool"].items()
        }
        expected = {"episodes": entry["episodes"], "calls": entry["calls"]}
        expected["calls_by_tool"] = by_tool
        assert counts(path, expected) == expected, path


@pytest.mark.parametrize("name", CASES or ["absent"])
def test_cases(shared, name):
    case = CASES[name]
    if "refuse" in case:
        with pytest.raises(SacError, match="|".join(case["refuse"])):
            read(shared / "cases" / name)
    else:
        assert counts(shared / "cases" / name, case["expect"]) == case["expect"]
