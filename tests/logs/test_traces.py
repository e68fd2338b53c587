"""Rows to episodes, steps and labels."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sac_analysis.errors import SacError
from sac_analysis.logs.options import Ambiguous, Options
from sac_analysis.logs.read import read
from sac_analysis.logs.store.datasets import import_dataset
from sac_analysis.logs.summary import summarize

CALLS = st.tuples(st.sampled_from("abcd"), st.integers(-2, 11), st.sampled_from(["x", "y", ""]))


@settings(max_examples=15)
@given(rows=st.lists(CALLS, min_size=1, max_size=25))
def test_steps_agree_with_plain_grouping(rows):
    log = read(pd.DataFrame(rows, columns=["episode_id", "step", "tool"]))
    expected = []
    for number, episode in enumerate(dict.fromkeys(row[0] for row in rows)):
        calls = sorted((row for row in rows if row[0] == episode and row[2]), key=lambda r: r[1])
        steps = sorted({step for _, step, _ in calls})
        expected += [(number, steps.index(step), tool) for _, step, tool in calls]
    tools = log.tools["id"][log.calls["tool"]]
    assert list(zip(log.calls["episode"], log.calls["step"], tools, strict=True)) == expected


def test_without_steps_time_orders_calls_and_episodes(write, steps_of):
    rows = "a,y,2024-01-03\nb,z,2024-01-01\na,x,2024-01-02\na,after_x,\nc,z,\n"
    found = steps_of(read(write("episode_id,tool,timestamp\n" + rows)))
    assert list(found.items()) == [
        ("b", [["z"]]),
        ("a", [["x"], ["after_x"], ["y"]]),
        ("c", [["z"]]),
    ]


def test_steps_may_have_names(write, steps_of):
    log = read(write("episode_id,turn_id,tool\na,msg_z,x\na,msg_a,y\na,msg_z,z\na,,x\na,,y\n"))
    assert steps_of(log) == {"a": [["x", "z"], ["x"], ["y"], ["y"]]}


def test_two_outcomes_point_to_step_reward(write):
    rows = "a,x,1\na,y,\na,z,0.5\nb,x,\n"
    with pytest.raises(SacError, match=r"row 4.*`a`.*row 2.*step_reward"):
        read(write("episode_id,tool,reward\n" + rows))
    rewards = read(write("episode_id,tool,step_reward\n" + rows)).episodes["reward"]
    np.testing.assert_array_equal(rewards, [1.5, np.nan])


def test_two_columns_that_could_serve_are_asked_about(write):
    path = write("trace_id,session_id,tool,success,score\nt1,s,x,1,0.5\nt2,s,x,1,0.5\n")
    options, asked = Options(), []
    for answer in ("session_id", "score"):
        with pytest.raises(Ambiguous, match="--map") as error:
            read(path, columns=options.columns)
        asked.append(error.value.choices)
        options = options.answering(error.value, answer)
    assert asked == [("trace_id", "session_id"), ("success", "score", "")]
    assert read(path, columns=options.columns).episodes["reward"].tolist() == [0.5]


def test_our_own_name_needs_no_question(write):
    log = read(write("Episode ID,trace_id,tool\na,t,x\n"))
    assert (log.episodes["id"][0], list(log.labels)) == ("a", ["trace_id"])


@pytest.mark.parametrize(("cell", "column"), [("t-17", "task_id"), ("Find my order", "task_text")])
def test_a_column_called_task_is_read_by_what_it_holds(write, cell, column):
    assert read(write(f"episode_id,tool,task\na,x,{cell}\n")).episodes[column][0] == cell


def test_unknown_headers_can_be_mapped(write, steps_of):
    path = write("Lauf;Werkzeug\n1;x\n")
    with pytest.raises(Ambiguous) as asked:
        read(path)
    assert (asked.value.column, asked.value.choices) == ("episode_id", ("Lauf", "Werkzeug"))
    assert steps_of(read(path, columns={"episode_id": "lauf", "tool": "Werkzeug"})) == {
        "1": [["x"]]
    }


@pytest.mark.parametrize(
    ("header", "columns", "said"),
    [
        ("episode_id,tool,tool", {}, "two columns named `tool`"),
        ("episode_id,tool,m,M", {}, "two columns named `M`"),
        ("episode_id,tool", {"reward": "won"}, "No table has a column `won`"),
        ("episode_id,tool", {"rewrad": "tool"}, "`rewrad` is not a column"),
    ],
)
def test_bad_headers_and_mappings(write, header, columns, said):
    with pytest.raises(SacError, match=said):
        read(write(f"{header}\n{header.upper()}\n"), columns=columns)


@pytest.mark.parametrize(
    ("header", "cells", "column", "expected"),
    [
        ("tool_error", ["ok", "TRUE", ""], "error", [0, 1, np.nan]),
        ("error", ["0", "Timed out after 5 s", ""], "error", [0, 1, np.nan]),
        ("tool_success", ["true", "false", ""], "error", [0, 1, np.nan]),
        ("Duration (s)", ["1.5", "2", ""], "latency_ms", [1500, 2000, np.nan]),
    ],
)
def test_measures_of_calls(header, cells, column, expected):
    log = read(pd.DataFrame({"episode_id": "a", "tool": "x", header: cells}))
    np.testing.assert_array_equal(log.calls[column], expected)


def test_labels_describe_episodes_and_numbers_are_context(write):
    log = read(write("episode_id,tool,arm,node,X_1\na,x,,c1,\na,y,new,c2,0.5\nb,x,old,c3,2\n"))
    assert log.labels.to_dict("list") == {"arm": ["new", "old"]}
    assert log.numbers.to_dict("list") == {"x_1": [0.5, 2]}
    assert "`node`" in log.notes[0]
    assert log.where({"ARM": "old"}).episodes["id"].tolist() == ["b"]


def test_arguments_and_results_are_searched_but_never_kept(sac_home):
    secret = "sk-4f9a7c2e"
    private = ["tool_input", "functionArgs", "result", "output_json", "api_key"]
    frame = pd.DataFrame({"episode_id": ["a"], "tool": "run_code"} | dict.fromkeys(private, secret))
    frame["extra"] = [{"code": f"hidden_tool('{secret}')"}]
    catalog = ["run_code", "hidden_tool", "idle_tool"]
    log = read(frame, catalog=catalog)
    assert log.labels.columns.empty
    assert log.tools["mentioned"].tolist() == [False, True, False]
    import_dataset(frame, "kept", catalog=catalog)
    files = [path for path in sac_home.rglob("*") if path.is_file()]
    assert any(b"idle_tool" in path.read_bytes() for path in files)
    assert not any(secret.encode() in path.read_bytes() for path in files)


def test_a_dispatcher_gives_way_to_the_tool_that_it_ran(steps_of):
    arguments = [json.dumps({"name": "find"}), "{}"]
    frame = pd.DataFrame({"episode_id": "a", "server": "hub", "tool": "run", "args": arguments})
    catalog = [{"name": "run", "server": "hub"}, {"name": "find", "server": "shop"}]
    log = read(frame, catalog=catalog, dispatch={"run": "name"})
    assert steps_of(log) == {"a": [["shop/find"], ["hub/run"]]}
    with pytest.raises(SacError, match="argument `tool`"):
        read(frame, dispatch={"run": "tool"})


def test_a_log_without_any_call_is_read(write):
    summary = summarize(read(write("episode_id,step,server,tool\na,,,\n")))
    assert (summary.episodes, summary.steps, summary.calls) == (1, 0, 0)


@pytest.mark.parametrize("title", ["", "Weekly export\n"])
def test_a_row_of_words_is_not_taken_for_the_header(write, title):
    with pytest.raises(Ambiguous) as asked:
        read(write(title + "Ticket,Did,Grade,State\nt1,pay,passed,error\nt2,pay,correct,error\n"))
    assert asked.value.choices == ("Ticket", "Did", "Grade", "State")


def test_credentials_are_no_labels_but_users_are():
    named = ["auth", "JWT", "passwd", "connection_string", "aws_access_key_id", "x_api_key"]
    shaped = {
        "target": "postgres://app:hunter2@db/shop",
        "who": "ghp_" + "a1" * 18,
        "sent": "Bearer " + "Zz9" * 8,
        "store": "Server=db;Password=hunter2",
    }
    users = {
        "user_id": "9f86d081884c7d659a2feaa0c55ad015",
        "userId": "user_" + "7Kq" * 9,
        "enduser.id": "ada@example.org",
        "Tenant ID": "3f2504e0-4f89-11d3-9a0c-0305e82c3301",
    }
    cells = dict.fromkeys(named, "hunter2") | shaped | users
    log = read(pd.DataFrame({"episode_id": ["a"], "tool": "x"} | cells))
    assert log.labels.iloc[0].to_dict() == users
