"""Real files, and small ones of the kinds that broke other readers, against their true counts."""

import json

import pytest

from sac_analysis import read
from sac_analysis.errors import SacError
from sac_analysis.logs.summary import summarize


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


def test_cases(shared):
    for name, case in json.loads((shared / "cases/expected.json").read_text()).items():
        if "refuse" in case:
            with pytest.raises(SacError, match="|".join(case["refuse"])):
                read(shared / "cases" / name)
        else:
            assert counts(shared / "cases" / name, case["expect"]) == case["expect"], name
