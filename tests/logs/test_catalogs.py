"""Catalogs, offered tables and outcomes, and how they meet the traces."""

import json

import numpy as np
import pandas as pd
import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.options import Ambiguous
from sac_analysis.logs.read import read
from sac_analysis.report.pages.data import data_section

TRACES = pd.DataFrame({"episode_id": ["a", "b"], "tool": "find", "arm": ["wide", "narrow"]})
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}


def tools(key, **more):
    return [
        {"name": name, "description": "Does it.", key: SCHEMA, **more} for name in ("find", "idle")
    ]


def offers(log):
    rows = [log.offers[[offer]].indices if offer >= 0 else None for offer in log.episodes["offer"]]
    return [None if row is None else sorted(log.tools["id"][row]) for row in rows]


@pytest.mark.parametrize(
    "document",
    [
        {"tools": tools("inputSchema")},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": tools("inputSchema")}},
        tools("input_schema"),
        tools("parameters", type="function"),
        [{"type": "function", "function": tool} for tool in tools("parameters")],
        [{"functionDeclarations": tools("parameters")}],
    ],
)
def test_each_shape_of_catalog(write, document):
    path = write(json.dumps(document), "list")
    for log in (read(TRACES, catalog=path), read([TRACES, path]), read(TRACES, catalog=document)):
        assert log.tools["id"].tolist() == ["find", "idle"]
        assert log.tools["description"].tolist() == ["Does it."] * 2
        assert log.tools["tokens"].between(27, 29).all()  # 110 or so bytes of JSON


@pytest.mark.parametrize(
    "text",
    [
        "shop/find\nshop/idle\n",
        "Name;Server\nfind;shop\nidle;shop\n",
        '["mcp__shop__find", "mcp__shop__idle"]',
        json.dumps({"shop": {"tools": tools("inputSchema")}}),
        json.dumps({"servers": [{"name": "shop", "tools": tools("inputSchema")}]}),
        "\n".join(json.dumps({"tools": [tool]}) for tool in tools("inputSchema", server="shop")),
    ],
)
def test_servers_in_a_catalog(write, text):
    log = read(TRACES.assign(server="shop"), catalog=write(text, "list"))
    assert log.tools["id"].tolist() == ["shop/find", "shop/idle"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[]", "lists no tools"),
        ('{"name": "agent", "version": "1.0.0", "description": "Mine"}', "lists no tools"),
        ('{"extends": "base.json", "include": ["src", "tests"]}', "lists no tools"),
        ('{"mcpServers": {"git": {"command": "x", "args": ["-v"]}}}', "sac catalog"),
        ('{"error": {"code": 1, "message": "no"}}', "lists no tools"),
        ('[{"name": "a"}, {"description": "b"}]', "tool 2 has no name"),
        ('{"tools": [\n{"name": "a"},]}', "line 2"),
    ],
)
def test_a_bad_catalog(write, text, said):
    with pytest.raises(SacError, match=said):
        read(TRACES, catalog=write(text, "tools.json"))


@pytest.mark.parametrize(
    ("catalog", "calls", "expected"),
    [
        (["shop/find"], ["/find"], {"shop/find": True}),
        (["/find"], ["shop/find"], {"shop/find": True}),
        (["shop/find"], ["/mcp__shop__find"], {"shop/find": True}),
        (["shop/find"], ["Shop/find"], {"shop/find": True}),
        (["shop/find", "wiki/find"], ["/find"], {"find": False}),
        (["/find"], ["shop/find", "wiki/find"], {"shop/find": False, "wiki/find": False}),
    ],
)
def test_a_name_matches_only_where_it_can_mean_one_tool(catalog, calls, expected):
    entries = [dict(zip(["server", "name"], tool.split("/"), strict=True)) for tool in catalog]
    frame = pd.DataFrame([call.split("/") for call in calls], columns=["server", "tool"])
    log = read(frame.assign(episode_id="a"), catalog=entries)
    called = log.tools.iloc[log.calls["tool"]]
    assert dict(zip(called["id"], called["known"], strict=True)) == expected
    assert log.n_tools == len(catalog)


@pytest.mark.parametrize(
    ("text", "said"),
    [("To do\nCall the bank\nBuy more tea\n", "like text"), ("run_id,tool\n1,a\n", "of calls")],
)
def test_notes_or_calls_are_no_catalog(write, text, said):
    with pytest.raises(SacError, match=said):
        read(TRACES, catalog=write(text, "list.txt"))


def test_the_logged_spelling_is_kept():
    log = read(TRACES.assign(tool="mcp__shop__find__all"))
    assert log.tools[["server", "name", "logged_name"]].iloc[0].tolist() == [
        "shop",
        "find__all",
        "mcp__shop__find__all",
    ]


def test_a_catalog_that_matches_nothing_is_called_out():
    section = data_section(read(TRACES, catalog=["other"]))
    warnings = [block.text for block in section.blocks if getattr(block, "kind", "") == "warning"]
    assert "No call matches the catalog, which has `other`" in warnings[0]


def test_logged_definitions_add_to_the_users_catalog(write):
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    record = {
        "messages": [{"role": "assistant", "tool_calls": [call]}],
        "tools": [{"type": "function", "function": tool} for tool in tools("parameters")],
    }
    mine = [{"name": "mine"}, {"name": "find", "server": "shop"}]
    log = read(write(json.dumps(record), "chat.jsonl"), catalog=mine)
    assert log.tools["id"].tolist() == ["mine", "shop/find", "idle"]
    assert offers(log) == [["idle", "shop/find"]]


def test_offers_follow_labels_and_leave_other_episodes_unsaid():
    offered = pd.DataFrame({"Arm": "wide", "tool": ["find", "idle", "idle", "unlisted"]})
    log = read(TRACES, catalog=["find", "idle"], offered=offered)
    assert offers(log) == [["find", "idle"], None]
    assert log.offers.max() == 1
    assert "does not cover 1 episode" in log.notes[0]
    assert "`unlisted`" in log.notes[1]


@pytest.mark.parametrize(
    ("offered", "said"),
    [
        ({"team": ["wide"], "tool": ["find"]}, "no `team`"),
        ({"arm": ["WIDE"], "tool": ["find"]}, "like `WIDE`, and theirs like `wide`"),
    ],
)
def test_offers_that_cannot_match(offered, said):
    with pytest.raises(SacError, match=said):
        read(TRACES, offered=pd.DataFrame(offered))


def test_outcomes_join_by_episode_id():
    log = read(TRACES, outcomes=pd.DataFrame({"trace_id": ["b", "z"], "judge": ["pass", "fail"]}))
    np.testing.assert_array_equal(log.episodes["reward"], [np.nan, 1])
    assert "1 id in it matched no episode" in log.notes[0]


def test_among_several_scores_the_user_picks():
    scores = pd.DataFrame({"episode_id": ["a", "b"], "tone": [1, 1], "helped": [0, 1]})
    with pytest.raises(Ambiguous) as asked:
        read(TRACES, outcomes=scores)
    assert "helped" in asked.value.choices
    assert read(TRACES, outcomes=scores, score="helped").episodes["reward"].tolist() == [0, 1]


@pytest.mark.parametrize(("ids", "said"), [(["a", "a"], "two values"), (["y", "z"], "No row")])
def test_bad_outcomes(ids, said):
    with pytest.raises(SacError, match=said):
        read(TRACES, outcomes=pd.DataFrame({"episode_id": ids, "reward": [0, 1]}))


def test_a_folder_is_sorted_by_content(write, tmp_path):
    write(TRACES.to_csv(index=False), "1.csv")
    write(json.dumps(tools("parameters")), "2.json")
    write("arm,tool\nwide,find\nwide,idle\nnarrow,find\n", "3.csv")
    write("episode_id,success\na,yes\nb,no\n", "deep/4.csv")
    write("| name | description |\n| a | b |\n", "README.md")
    write(bytes(range(256)), "logo.png")
    log = read(tmp_path)
    assert log.tools["id"].tolist() == ["find", "idle"]
    assert offers(log) == [["find", "idle"], ["find"]]
    assert log.episodes["reward"].tolist() == [1, 0]
    assert "Skipped 2 files" in log.notes[-1]


def test_offers_under_a_plain_name_are_not_taken_for_calls(write, tmp_path):
    write("episode_id,tool,reward\na,find,1\nb,find,0\n", "calls.csv")
    rows = "".join(f"{run},{tool}\n" for run in "ab" for tool in ("find", "idle", "spare"))
    listed = write("episode_id,tool\n" + rows, "toolsets.csv")
    with pytest.raises(SacError, match=r"toolsets\.csv.*tools on offer"):
        read(tmp_path)
    log = read(tmp_path, offered=listed)
    assert (len(log.calls), offers(log)) == (2, [["find", "idle", "spare"]] * 2)


@pytest.mark.parametrize("rows", ["c,x\nc,y\nc,z\n", "a,x\na,y\n"], ids=["other runs", "a rerun"])
def test_a_bare_table_of_calls_is_read_beside_a_wider_one(write, tmp_path, rows):
    write("episode_id,tool,reward\na,find,1\n", "1.csv")
    write("episode_id,tool\n" + rows, "2.csv")
    assert len(read(tmp_path).calls) == 1 + rows.count("\n")


def test_a_catalog_alone_is_not_a_log(write):
    with pytest.raises(SacError, match="holds no calls"):
        read(write(json.dumps(tools("parameters")), "tools.json"))
