"""Saved datasets: adding, and never losing anything."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import duckdb
import pandas as pd
import pytest

from sac_analysis import progress
from sac_analysis.errors import Cancelled, SacError
from sac_analysis.logs.options import Options
from sac_analysis.logs.read import read, read_contents
from sac_analysis.logs.records import Unreadable
from sac_analysis.logs.sql import query
from sac_analysis.logs.store import dataset_files
from sac_analysis.logs.store import datasets as store
from sac_analysis.logs.store.assembly import assemble
from sac_analysis.logs.store.dataset_files import results_folder
from sac_analysis.logs.store.datasets import datasets, import_dataset, open_dataset
from sac_analysis.study import Study


def traces(labels=(), **episodes):
    """``a="xy"`` is episode a, which calls x and then y."""
    rows = [(name, tool) for name, tools in episodes.items() for tool in tools or [""]]
    return pd.DataFrame(rows, columns=["episode_id", "tool"]).assign(**dict(labels))


def calls(name="log"):
    log = open_dataset(name)
    tools = log.tools["id"].to_numpy()[log.calls["tool"]]
    return {
        id_: "".join(tools[log.calls["episode"] == i]) for i, id_ in enumerate(log.episodes["id"])
    }


def tally(imported):
    return imported.added, imported.replaced, imported.unchanged, imported.same_id


def test_a_saved_dataset_opens_as_it_was_read(sac_home):
    labels = {'a"; DROP TABLE calls; --': "=1+1", "x_0": 0.5, "timestamp": "2024-01-01", "cost": 2}
    options = {"catalog": ["x", "y", "idle"], "offered": pd.DataFrame({"tool": ["x", "y"]})}
    frame = traces(labels, a="xy", b="", c="z")
    import_dataset(frame, "my log", **options)
    saved, direct = read("my log"), read(frame, **options)
    for table in ("tools", "episodes", "calls", "labels", "numbers"):
        pd.testing.assert_frame_equal(getattr(saved, table), getattr(direct, table))
    assert (saved.offers != direct.offers).nnz == 0
    (listed,) = datasets()
    assert (listed.episodes, listed.calls, listed.tools) == (3, 3, 3)
    assert listed.version == direct.fingerprint
    assert all(path.stat().st_mode & 0o077 == 0 for path in sac_home.rglob("*"))


def test_adding_again_changes_nothing_and_keeps_results():
    import_dataset(traces(a="xy", b=""), "log")
    (result := results_folder("log") / "result").touch()
    again = import_dataset(traces(b="", a="xy"), "log")
    assert (tally(again), again.changed, result.exists()) == ((0, 0, 2, 0), False, True)
    assert import_dataset(traces(c="x"), "log").dataset.version != again.dataset.version
    assert not result.exists()
    assert not any(results_folder("log").iterdir())


def test_a_grown_episode_replaces_its_start_and_never_shrinks_back():
    import_dataset(traces(a="x", b="y"), "log")
    assert tally(import_dataset(traces({"reward": 1}, a="xy", c="z"), "log")) == (1, 1, 0, 0)
    assert not import_dataset(traces(a="x", b="y"), "log").changed
    assert calls() == {"a": "xy", "b": "y", "c": "z"}
    assert open_dataset("log").episodes["reward"].fillna(-1).tolist() == [1, -1, 1]


def test_weekly_files_that_reuse_ids_lose_nothing():
    first, second = traces(a="xy", b="y", c="zz"), traces(a="x", b="zy", c="y")
    import_dataset(first, "log")
    imported = import_dataset(second, "log")
    assert tally(imported) == (3, 0, 0, 3)
    assert "3 episodes had the id of a different" in imported.notes[0]
    assert "Undo this import" in imported.notes[1]
    assert calls() == {"a": "xy", "b": "y", "c": "zz", "a #2": "x", "b #2": "zy", "c #2": "y"}
    assert not any(import_dataset(week, "log").changed for week in (first, second, [first, second]))
    assert read([first, second]).fingerprint == open_dataset("log").fingerprint


@pytest.mark.parametrize("column", ["model", "task_text", "task_id", "timestamp"])
def test_equal_calls_with_other_facts_are_another_episode(column):
    import_dataset(traces({column: "2024-01-01"}, a="x"), "log")
    assert import_dataset(traces({column: "2024-01-08"}, a="x"), "log").added == 1


def test_outcomes_and_a_catalog_can_come_later():
    import_dataset(traces(a="x", b="y"), "log")
    later = {"catalog": ["x", "y", "z"], "outcomes": pd.DataFrame({"id": ["b"], "reward": [1]})}
    on_top = read("log", **later)
    with pytest.raises(SacError, match="Import its source again"):
        read("log", dispatch={"x": "name"})
    assert (on_top.n_tools, open_dataset("log").n_tools) == (3, 2)
    assert tally(import_dataset(None, "log", **later)) == (0, 1, 1, 0)
    assert not import_dataset(traces(a="x", b="y"), "log").changed
    assert open_dataset("log").fingerprint == on_top.fingerprint


def test_a_tool_that_joins_after_the_search_waits_for_another_reading():
    frame = traces({"arguments": "call(hidden)"}, a="x")
    import_dataset(frame, "log", catalog=["x", "early"])
    import_dataset(traces(b="x"), "log", catalog=["hidden", "late"])
    import_dataset("log", "copy")
    for name in ("log", "copy"):
        assert open_dataset(name).tools["unscanned"].tolist() == [False, False, True, True]
    import_dataset(frame, "log")
    tools = open_dataset("log").tools
    assert not tools["unscanned"].any()
    assert tools["id"][tools["mentioned"]].tolist() == ["hidden"]


def test_a_filter_chooses_what_is_saved():
    frame = traces({"arm": ["old", "new"]}, a="x", b="y")
    import_dataset(frame, "log", where={"arm": "new"})
    assert calls() == {"b": "y"}


@pytest.mark.parametrize("name", ["../x", "a/b", "a\\b", "..", ".work", "", "a\n", "x" * 61, "a*"])
def test_an_unsafe_name_is_refused(name, sac_home):
    for act in (lambda: import_dataset(traces(a="x"), name), lambda: store.remove_dataset(name)):
        with pytest.raises(SacError, match="cannot name a dataset"):
            act()
    assert not any(sac_home.iterdir())


def test_a_default_name_is_safe_and_free():
    import_dataset(traces(a="x"), store.free_name("../My traces!.csv.gz"))
    assert [datasets()[0].name, store.free_name("my traces.csv")] == ["My-traces", "my-traces-2"]


def test_removing(sac_home):
    import_dataset(traces(a="x"), "log")
    folder = results_folder("log")
    store.remove_dataset("log")
    assert (datasets(), folder.exists(), list(sac_home.rglob("*.duckdb"))) == ([], False, [])
    with pytest.raises(SacError, match="no file, folder or saved dataset called `log`"):
        read("log")


@pytest.mark.parametrize("fault", ["newer release", "cannot be opened"])
def test_an_unreadable_dataset_is_listed_and_refused_but_left_alone(sac_home, fault):
    import_dataset(traces(a="x"), "log")
    (path,) = sac_home.rglob("*.duckdb")
    if fault == "newer release":
        with duckdb.connect(path) as connection:
            connection.execute("UPDATE about SET format_version = format_version + 1")
    else:
        path.write_bytes(path.read_bytes()[:5000])
    content = path.read_bytes()
    for act in (lambda: open_dataset("log"), lambda: import_dataset(traces(b="x"), "log")):
        with pytest.raises(SacError, match=fault):
            act()
    assert fault in datasets()[0].problem
    assert path.read_bytes() == content
    store.remove_dataset("log")


def test_stopping_at_any_moment_leaves_the_old_data(sac_home):
    import_dataset(traces(a="x"), "log")
    for moment in range(0, 100, 3):
        moments = iter(range(moment))

        def stop(*_, moments=moments):
            if next(moments, None) is None:
                raise Cancelled

        try:
            with progress.listening(stop):
                import_dataset(traces(b="y"), "log")
            break
        except Cancelled:
            assert calls() == {"a": "x"}
            assert len(list(sac_home.rglob("*.duckdb"))) == 1
    assert moment > 8
    assert calls() == {"a": "x", "b": "y"}


IMPORTER = """
import os, resource, signal, sys
import pandas as pd
from sac_analysis import progress
from sac_analysis.errors import SacError
from sac_analysis.logs.store.datasets import import_dataset

def add(episode):
    import_dataset(pd.DataFrame({"episode_id": [episode], "tool": "y"}), "log")

print(flush=True)
for episode in ("p1", "p2", "p3"):
    add(episode)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
try:
    add("no room")
except SacError as error:
    print(error, flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
with progress.listening(lambda label, done, _: label == "Saving" and done and os._exit(9)):
    add("killed")
"""


@pytest.mark.skipif(os.name != "posix", reason="limits a file's size as POSIX does")
def test_rivals_a_full_disk_and_a_kill_lose_no_import(sac_home):
    import_dataset(traces(a="x"), "log")
    with subprocess.Popen([sys.executable, "-c", IMPORTER], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(import_dataset, traces(**{f"t{i}": "y"}), "log") for i in range(3)]
            while wait(jobs, 0.3).not_done:
                assert "a" in calls()
        assert b"Saved data is as it was" in process.stdout.read()
    assert process.returncode == 9
    assert sorted(calls()) == ["a", "p1", "p2", "p3", "t0", "t1", "t2"]
    import_dataset(traces(z="x"), "log")
    assert len(list(sac_home.rglob("*.duckdb"))) == 1


def transcript(path, session, tools, first="a"):
    """Those with the same ``first`` start with the same line, as a resumed one does."""
    blocks = [
        {"type": "tool_use", "id": f"{first * 20}{n}", "name": t} for n, t in enumerate(tools)
    ]
    messages = [("user", "Go."), *(("assistant", [block]) for block in blocks)]
    lines = [
        {
            "type": kind,
            "sessionId": session,
            "uuid": f"{first * 30}{n}",
            "timestamp": f"2024-01-01T00:00:0{n}Z",
            "message": {"content": content},
        }
        for n, (kind, content) in enumerate(messages)
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_a_resumed_transcript_continues_its_original_in_a_later_import(tmp_path):
    import_dataset(traces(table="z"), "log")
    import_dataset(transcript(tmp_path / "1.jsonl", "first", "xy"), "log")
    resumed = transcript(tmp_path / "2.jsonl", "resumed", "xyz")
    assert tally(import_dataset(resumed, "log")) == (0, 1, 0, 0)
    assert not import_dataset(resumed, "log").changed
    import_dataset(transcript(tmp_path / "3.jsonl", "alike", "xy", first="b"), "log")
    assert calls() == {"table": "z", "first": "xyz", "alike": "xy"}


@pytest.mark.parametrize("column", ["reward", "cost", "latency_ms", "x_0"])
def test_a_number_that_would_overflow_is_refused(column):
    with pytest.raises(SacError, match=rf"`b` has a `{column}` of -1e\+200"):
        import_dataset(traces({column: [1, 1, -1e200]}, a="xy", b="x"), "log")


def test_a_hosted_servers_credentials_are_not_kept():
    secrets = {"server_url": "hush", "authorization": "hush", "headers": {"key": "hush"}}
    catalog = ["x", {"type": "mcp", "server_label": "shop", **secrets}]
    import_dataset(traces(a="x"), "log", catalog=catalog)
    tools = open_dataset("log").tools
    assert (tools["id"].tolist(), "hush" in tools.to_csv()) == (["x", "shop"], False)


def test_the_last_import_can_be_undone_once():
    first = import_dataset(traces(a="x"), "log").dataset
    assert import_dataset(traces(b="y"), "log").dataset.can_undo
    import_dataset(traces(b="y"), "log")  # This changes nothing, so it is not the last import.
    assert store.undo_import("log") == first
    assert calls() == {"a": "x"}
    with pytest.raises(SacError, match="no earlier state"):
        store.undo_import("log")


def test_a_killed_first_imports_draft_goes_unless_it_is_still_being_written(sac_home):
    with dataset_files.locked("busy"):
        (busy := dataset_files.draft("busy")).touch()
        (killed := dataset_files.draft("killed")).touch()
        datasets()
        assert (busy.exists(), killed.exists()) == (True, False)


def test_a_catalog_file_replaces_its_earlier_edition_only(write):
    shop, mail = write("shop/find\nshop/old\nlab/try", "shop.txt"), write("mail/send", "mail.txt")
    frame = pd.DataFrame({"episode_id": 1, "tool": ["mcp__shop__find", "mcp__shop__old"]})
    import_dataset(frame, "log", catalog=[shop, mail])
    assert not import_dataset(None, "log", catalog=[shop, mail]).changed
    import_dataset(None, "log", catalog=write("shop/find\nshop/new", "shop.txt"))
    tools = open_dataset("log").tools
    assert tools["id"][tools["known"]].tolist() == ["shop/find", "mail/send", "shop/new"]
    assert tools["id"][tools["removed"]].tolist() == ["shop/old"]
    assert import_dataset(None, "log", without=["mail"]).dataset.tools == 2
    sql = "SELECT import, tool_id FROM catalog_changes WHERE change = 'removed' ORDER BY ALL"
    assert query("log", sql).rows == [[2, "lab/try"], [2, "shop/old"], [3, "mail/send"]]


def busy_server(first):
    ids = range(first, first + 300)
    return pd.DataFrame({"episode_id": ids, "task_id": ids, "server": "shop", "tool": "find"})


def verdicts(log):
    return Study(log).verdict().summary()["tools"].set_index("id")["verdict"]


def test_a_tool_that_joins_today_is_judged_only_on_later_episodes():
    import_dataset(busy_server(0), "log", catalog=["shop/find", "shop/idle"])
    import_dataset(None, "log", catalog=["shop/find", "shop/idle", "shop/new"])
    found = verdicts(open_dataset("log"))
    assert (found["shop/idle"], found["shop/new"]) == ("drop", "unknown")
    import_dataset(busy_server(300), "log")
    assert verdicts(open_dataset("log"))["shop/new"] == "drop"


@pytest.mark.parametrize(("server", "verdict"), [("", "unknown"), ("mail", "drop")])
def test_an_unreadable_call_keeps_the_tools_that_it_could_have_been(server, verdict):
    catalog = ["mcp__shop__find", "mcp__shop__idle", "mcp__mail__send"]
    contents = read_contents(busy_server(0), catalog, None, None, Options())
    doubted = replace(contents, unreadable=(Unreadable("a.log", 1, "It has no name.", server),))
    assert verdicts(assemble(doubted, "log"))["shop/idle"] == verdict
