"""One run, and two aligned: against cases by hand, and the properties of any alignment."""

import json
import random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.diagnostics.runs import alignment
from sac_analysis.diagnostics.runs.alignment import Call, align, reruns, worst_runs
from sac_analysis.logs.store.datasets import import_dataset, remove_dataset
from sac_analysis.report.pages.calls import runs_section


def call(tool, status="ok", **arguments):
    return Call(tool, tuple(sorted(arguments.items())), status)


def kinds(first, second):
    return [(row.difference, *row.arguments) for row in align(first, second)]


def test_an_extra_call_is_a_gap_and_a_changed_argument_is_named():
    first = [call("find", id=1), call("pay", card=1, sum=5), call("mail")]
    second = [call("find", id=1), call("check"), call("pay", card=2, sum=5, tip=1), call("mail")]
    assert kinds(first, second) == [
        ("none",), ("only_second",), ("arguments", "card", "tip"), ("none",)
    ]  # fmt: skip


def test_of_many_calls_to_one_tool_the_identical_ones_are_matched():
    reads = [call("read", path=n) for n in range(5)]
    assert kinds(reads, reads[:1] + reads[2:]) == [("none",), ("only_first",), *[("none",)] * 3]


def test_what_is_unknown_is_no_difference():
    assert kinds([Call("a", None, None)], [call("a", "error", x=1)]) == [("none",)]
    assert kinds([call("a")], [call("a", "error")]) == [("error",)]


CALLS = st.lists(st.builds(call, st.sampled_from("abc"), x=st.integers(0, 1)), max_size=9)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(CALLS, CALLS)
def test_every_call_appears_once_in_order_and_the_first_difference_ends_the_shared_start(a, b):
    rows = list(align(a, b))
    assert [row.first for row in rows if row.first is not None] == list(range(len(a)))
    assert [row.second for row in rows if row.second is not None] == list(range(len(b)))
    for row in rows:
        paired = None not in (row.first, row.second)
        assert (row.difference == "none") == (paired and a[row.first] == b[row.second])
    differing = [at for at, row in enumerate(rows) if row.difference != "none"]
    by_hand = [at for at in range(max(len(a), len(b))) if a[at : at + 1] != b[at : at + 1]]
    assert differing[:1] == by_hand[:1]


def test_long_runs_differ_just_where_they_were_edited():
    rng = random.Random(0)
    first = [call(rng.choice("abcde"), n=n) for n in range(30_000)]
    second = [*first[:10], *first[11:20_000], call("new"), *first[20_000:]]
    changed = [(row.first, row.second) for row in align(first, second) if row.difference != "none"]
    assert changed == [(10, None), (None, 19_999)]


@pytest.mark.parametrize("seed", range(5))
def test_runs_that_differ_all_along_are_matched_as_well_in_windows(seed, monkeypatch):
    rng, sizes = random.Random(seed), []
    calls = [call(rng.choice("abcde"), n=n) for n in range(2_000)]
    first, second = ([each for each in calls if rng.random() < 0.9] for _ in "ab")
    best = kinds(first, second).count(("none",))
    opcodes = alignment.Levenshtein.opcodes
    monkeypatch.setattr(alignment, "MOST_EDITS", 64)
    monkeypatch.setattr(
        alignment.Levenshtein, "opcodes", lambda a, b, **k: sizes.append(len(a)) or opcodes(a, b)
    )
    rows = list(align(first, second))
    assert max(sizes) == 64
    assert [row.first for row in rows if row.first is not None] == list(range(len(first)))
    assert [row.second for row in rows if row.second is not None] == list(range(len(second)))
    assert sum(row.difference == "none" for row in rows) >= 0.99 * best


def test_a_long_loop_does_not_hide_what_the_runs_share_after_it():
    shared = [call("read", n=n) for n in range(100)]
    looping = [call("retry")] * (alignment.MOST_EDITS + 1) + shared
    assert kinds(looping, shared).count(("none",)) == 100


@pytest.fixture
def traces(tmp_path):
    rows = [
        ("bad", "t", 0, "find", '{"id": 7}', 0),
        ("bad", "t", 0, "pay", '{"card": "A", "sum": 5}', 1),
        ("good", "t", 1, "find", '{"id":7}', 0),
        ("good", "t", 1, "pay", '{"sum": 5, "card": "B"}', 0),
        ("also bad", "t", 0, "find", '{"id": 7}', 0),
        ("apart", "u", 1, "pay", "{}", 0),
    ]
    columns = ["episode_id", "task_id", "reward", "tool", "arguments", "tool_error"]
    pd.DataFrame(rows, columns=columns).to_csv(path := tmp_path / "traces.csv", index=False)
    return path


def test_show_gives_the_calls_and_the_argument_that_differs(traces, sac_command):
    shown = json.loads(sac_command("show", traces, "bad", "good", "--json")[1])
    assert [run["id"] for run in shown["runs"]] == ["bad", "good"]
    assert shown["runs"][0]["calls"] == [
        {"step": 0, "tool": "find", "error": False},
        {"step": 1, "tool": "pay", "error": True},
    ]
    assert (shown["first_difference"], shown["differing_arguments"]) == (1, ["card"])
    assert "call 2: `pay` gets another `card`" in sac_command("show", traces, "bad", "good")[1]
    for others, expected in ((["bad"], None), ([], None), (["also bad"], 1)):
        out = sac_command("show", traces, "bad", *others, "--json")[1]
        assert json.loads(out)["first_difference"] == expected
    status, _, error = sac_command("show", traces, "nobody")
    assert status == 2 and "no run `nobody`" in error


def test_values_are_shown_only_where_the_dataset_keeps_them(traces, sac_command):
    import_dataset(traces, "kept", keep_content=True)
    import_dataset(traces, "hashed")
    assert 'card: "A" → "B"' in sac_command("show", "kept", "bad", "good")[1]
    assert '{"sum": 5, "card": "B"}' in sac_command("show", "kept", "good")[1]
    assert '"B"' not in sac_command("show", "hashed", "bad", "good")[1]
    filtered = sac.Study(sac.read("kept")).where({"task_id": "t"})
    assert filtered.show("good").runs[0].values(1) == {"sum": "5", "card": '"B"'}
    remove_dataset("kept")
    assert filtered.show("good").runs[0].values(1) == {}


def test_the_terminal_shows_every_call_of_a_long_run(tmp_path, sac_command):
    rows = pd.DataFrame({"episode_id": "e", "tool": [f"tool{n}" for n in range(40)]})
    rows.to_csv(tmp_path / "t.csv", index=False)
    assert "tool39" in sac_command("show", tmp_path / "t.csv", "e")[1]


def test_the_runs_to_open_come_worst_first_and_another_outcome_is_offered_first(traces):
    study = sac.Study(sac.read(traces))
    ids, shown = study.log.episodes["id"], study.show("bad")
    assert ids[reruns(study.log, shown.runs[0])].tolist() == ["good", "also bad"]
    paying = worst_runs(study.log, "pay")
    assert (paying.runs, paying.with_errors, ids[paying.table["episode"][0]]) == (3, 1, "bad")
    assert runs_section(shown).answer == (
        "This run failed after 2 calls, with an error at call 2, `pay`."
    )


def test_arguments_that_one_run_lacks_are_not_called_the_same():
    rows = pd.DataFrame({"episode_id": list("abc"), "tool": "pay"})
    study = sac.Study(sac.read(rows.assign(arguments=['{"id": 1}', '{"id": 1}', None])))
    assert "same arguments" in runs_section(study.show("a", "b")).answer
    assert runs_section(study.show("a", "c")).answer == "Both runs make the same 1 call."
