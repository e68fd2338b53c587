"""Which episodes are one, and what a second reading adds."""

import random

import pandas as pd
import pytest

from sac_analysis.logs.read import read
from sac_analysis.logs.sql import query
from sac_analysis.logs.store.datasets import import_dataset, open_dataset
from tests.logs import sessions


def assert_same(log, whole):
    for table in ("tools", "episodes", "calls", "turns", "messages", "labels"):
        found, wanted = (getattr(own, table) for own in (log, whole))
        hashes = ["arguments"] * ("arguments" in wanted)  # The fingerprint covers these.
        pd.testing.assert_frame_equal(found.drop(columns=hashes), wanted.drop(columns=hashes))
    assert log.fingerprint == whole.fingerprint


def cut(rng, runs, n_files):
    """Each run in consecutive pieces that may overlap, dealt to the files in any order."""
    files = [[] for _ in range(n_files)]
    for run in runs:
        edges = [0, *sorted(rng.choices(range(len(run) + 1), k=n_files - 1)), len(run)]
        for number, file in enumerate(rng.sample(files, n_files)):
            file += run[max(0, edges[number] - rng.choice([0, 0, 1, 2])) : edges[number + 1]]
    return [file for file in files if file]


@pytest.mark.parametrize("kind", [sessions.transcript, sessions.traces])
@pytest.mark.parametrize("seed", range(2))
def test_any_split_overlap_order_or_renaming_gives_the_same_dataset(tmp_path, kind, seed):
    rng = random.Random(seed)
    runs = [kind(rng, number) for number in range(25)]
    path = sessions.save(tmp_path / "whole.jsonl", [item for run in runs for item in run])
    whole = read(path)
    for file in cut(rng, runs, 3):
        import_dataset(sessions.save(tmp_path / f"{rng.random()}.jsonl", file), "log")
    assert_same(open_dataset("log"), whole)
    assert not import_dataset(path, "log").changed


def table(rng):
    rows = [
        {"episode_id": episode, "step": step, "call_id": sessions.random_id(rng)}
        | {"tool": rng.choice("xyz"), "timestamp": sessions.moment(60 * episode + 5 * step + n)}
        | {"tool_error": rng.random() < 0.3, "reward": episode % 2, "model": "generated"}
        for episode in range(40)
        for step in range(rng.randint(1, 4))
        for n in range(rng.randint(1, 2))
    ]
    return pd.DataFrame(rows)


def test_a_table_with_call_ids_may_be_dealt_out_row_by_row(monkeypatch):
    monkeypatch.setattr("sac_analysis.logs.store.merging._CALLS_AT_ONCE", 100)
    rng = random.Random(0)
    whole = table(rng)
    shares = [rng.sample(range(3), rng.choice([1, 1, 1, 2])) for _ in whole.index]
    files = [whole[[n in own for own in shares]].sample(frac=1, random_state=n) for n in range(3)]
    assert_same(read(files), read(whole))
    for file in reversed(files):
        import_dataset(file, "log")
    assert_same(open_dataset("log"), read(whole))
    rerun = whole.assign(call_id=whole["call_id"] + "b", timestamp=sessions.moment(10**6))
    assert import_dataset(rerun, "log").added == 40


def suite(rewards, **columns):
    ids = range(len(rewards))
    return pd.DataFrame({"episode_id": ids, "tool": "find", "reward": rewards, **columns})


def test_a_rerun_with_one_other_outcome_is_kept_whole():
    monday, tuesday = suite([1] * 10), suite([1] * 9 + [0])
    for day in (monday, tuesday):
        import_dataset(day, "log")
    assert not import_dataset([monday, tuesday], "log").changed
    rewards = open_dataset("log").episodes["reward"]
    assert (len(rewards), rewards.sum()) == (20, 19)


def test_only_a_table_of_outcomes_replaces_one_and_the_source_still_matches():
    import_dataset(suite([1, 1]), "log")
    import_dataset(None, "log", outcomes=pd.DataFrame({"episode_id": [1], "reward": [0]}))
    assert not import_dataset(suite([1, 1]), "log").changed
    assert query("log", "SELECT reward FROM episodes ORDER BY episode_id").rows == [[1], [0]]


def test_mapping_one_more_column_fills_it_in():
    frame = pd.DataFrame({"episode_id": [1, 1, 2], "tool": list("abc"), "host": list("stt")})
    frame["place"] = [2, 1, 1]
    import_dataset(frame, "log")
    import_dataset(frame, "log", columns={"server": "host"})
    import_dataset(frame, "log", columns={"server": "host", "step": "place"})
    found = query("log", "SELECT episode_id, tool_id FROM calls ORDER BY 1, step").rows
    assert found == [["1", "t/b"], ["1", "s/a"], ["2", "t/c"]]


def test_pieces_of_a_fork_that_share_nothing_are_joined_once_the_whole_comes(tmp_path):
    run = sessions.transcript(random.Random(5), 0)
    fork = [[line | {"sessionId": "fork"} for line in item] for item in run]
    for number, piece in enumerate((run[:1], fork[-1:], fork)):
        import_dataset(sessions.save(tmp_path / f"{number}.jsonl", piece), "log")
    assert_same(open_dataset("log"), read(sessions.save(tmp_path / "whole.jsonl", run)))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (2, 1, 0)])
def test_forks_join_their_original_under_its_id_in_any_order(tmp_path, order):
    run = sessions.transcript(random.Random(3), 0)
    forks = [[[line | {"sessionId": name} for line in item] for item in run] for name in "ab"]
    pieces = [run[:1], forks[0][:2], forks[1]]
    for number in order:
        import_dataset(sessions.save(tmp_path / f"{number}.jsonl", pieces[number]), "log")
    log = open_dataset("log")
    assert (log.episodes["id"].tolist(), len(log.calls)) == ([run[0][0]["sessionId"]], len(run))


def test_a_server_that_a_later_transcript_first_offers_is_read_as_in_one_import(tmp_path):
    paths = []
    for number, names in enumerate([["shop__idle"], ["mail__send", "mail__sort"]]):
        run = sessions.transcript(random.Random(number), number)
        run[0][1]["message"]["content"][0]["input"] = {"code": "sort() or idle()" * number}
        offer = {"type": "deferred_tools_delta", "addedNames": [f"mcp__{n}" for n in names]}
        run[0].append({"type": "attachment", "attachment": offer})
        paths.append(sessions.save(tmp_path / f"{number}.jsonl", run))
        import_dataset(paths[-1], "log")
    tools = open_dataset("log").tools
    assert tools["id"][tools["mentioned"]].tolist() == ["mail/sort", "shop/idle"]
    assert_same(open_dataset("log"), read(paths))


@pytest.mark.parametrize("is_known_again", [True, False])
def test_a_transcript_caught_in_the_middle_of_a_call_is_no_doubt_once_whole(write, is_known_again):
    run = sessions.transcript(random.Random(3), 0)
    name = run[0][0]["sessionId"] if is_known_again else "export"
    path = sessions.save(write("", f"{name}.jsonl"), run)
    whole = path.read_text()
    path.write_text(whole[: whole.rindex("mcp__shop") + 5])
    import_dataset(path, "log")
    assert open_dataset("log").tools["unreadable"].all()
    path.write_text(whole)
    import_dataset(path, "log")
    assert bool(open_dataset("log").unreadable) != is_known_again
