import ast
import csv
import io
import json
import re
import tomllib
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

import sac_analysis as sac
from sac_analysis.clients.definitions import legal_names
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.report.exports import TARGETS, export

LEGAL = re.compile(r"[A-Za-z0-9_-]{1,64}")
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
ODD = [
    'say "hi"', "it's", "two\nlines", "*", "find*", "Bash(rm *)", "=1+1", "<img src=x>", "a|b`c",
    "$HOME", "back\\slash", "查找", "x" * 70, "'''); import os #", "{entries}",
]  # fmt: skip


def verdict_of(keep, defer=(), drop=(), **settings):
    """A real verdict in which each tool, a catalog entry or a shop's tool's name, lands as told."""

    def entry(tool):
        plain = {"server": "shop", "name": tool, "description": "Does it.", "inputSchema": SCHEMA}
        return tool if isinstance(tool, dict) else plain

    keep, defer, drop = ([entry(tool) for tool in tools] for tools in (keep, defer, drop))
    calls = [(task, tool) for task in range(400) for tool in keep + defer * (task < 4)]
    traces = pd.DataFrame(
        [
            (task, tool.get("server", ""), tool.get("function", tool)["name"])
            for task, tool in calls
        ],
        columns=["episode_id", "server", "tool"],
    )
    log = sac.read(traces, catalog=keep + defer + drop)
    return sac.Study(log, offered_throughout=True, **settings).verdict()


@pytest.fixture(scope="module")
def shop():
    verdict = verdict_of(["find"], ["refund"], ["purge"])
    assert verdict.table["verdict"].tolist() == ["keep", "defer", "drop"]
    return verdict


@pytest.fixture(scope="module", params=["drop", "defer"])
def odd(request):
    verdict = verdict_of(["find"], **{request.param: ODD})
    assert verdict.table["verdict"].tolist() == ["keep"] + [request.param] * len(ODD)
    return verdict


def saving_for(verdict, client):
    return verdict.pricing.in_client(verdict.table, client)


def loaded(verdict, target):
    return json.loads(export(verdict, target).text)


def blocked_in_python(text):
    tree = ast.parse(text)
    assert [type(node) for node in tree.body] == [ast.Expr, ast.ImportFrom, ast.Assign, ast.Assign]
    return ast.literal_eval(tree.body[2].value)


def sdk_type(target):
    if target == "openai-chat":
        from openai.types.chat import ChatCompletionFunctionToolParam as Type
    elif target.startswith("openai"):
        from openai.types.responses import ToolParam as Type
    elif target == "anthropic":
        from anthropic.types import ToolUnionParam as Type
    else:
        from anthropic.types.beta import BetaToolUnionParam as Type
    return TypeAdapter(Type)


@pytest.mark.parametrize(
    "target", ["openai-chat", "openai-responses", "openai-mcp", "anthropic", "anthropic-mcp"]
)
def test_arrays_pass_the_sdks_own_types_and_lose_no_key(shop, target):
    adapter, tools = sdk_type(target), loaded(shop, target)["tools"]
    assert tools
    for tool in tools:
        assert adapter.validate_python(tool).keys() == tool.keys()


def test_each_verdict_is_written_as_the_client_expresses_it(shop):
    def deferred(target):
        return {t.get("name"): t.get("defer_loading") for t in loaded(shop, target)["tools"]}

    chat = [tool["function"] for tool in loaded(shop, "openai-chat")["tools"]]
    assert [(f["name"], f["parameters"]) for f in chat] == [("find", SCHEMA), ("refund", SCHEMA)]
    assert deferred("openai-responses") == {None: None, "find": None, "refund": True}
    assert deferred("anthropic") == {"tool_search_tool_bm25": None, "find": None, "refund": True}
    assert loaded(shop, "openai-mcp")["tools"][0]["allowed_tools"] == ["find", "refund"]
    assert loaded(shop, "anthropic-mcp")["tools"][1]["configs"] == {
        "refund": {"defer_loading": True},
        "purge": {"enabled": False},
    }
    assert loaded(shop, "claude-code") == {"permissions": {"deny": ["mcp__shop__purge"]}}
    assert loaded(shop, "gemini") == {"mcpServers": {"shop": {"excludeTools": ["purge"]}}}
    codex = tomllib.loads(export(shop, "codex").text)
    assert codex == {"mcp_servers": {"shop": {"disabled_tools": ["purge"]}}}


def test_the_agents_sdk_module_runs(shop):
    names = {}
    exec(export(shop, "agents-sdk").text, names)
    assert names["TOOL_FILTERS"] == {"shop": {"blocked_tool_names": ["purge"]}}


def test_mcp_results_pass_the_sdks_type_one_for_each_server(shop):
    from mcp.types import ListToolsResult

    result = loaded(shop, "mcp")
    assert {"resultType", "ttlMs", "cacheScope"} < result.keys()
    assert [t.name for t in ListToolsResult.model_validate(result).tools] == ["find", "refund"]
    idle = {"server": "idle", "name": "find", "inputSchema": SCHEMA}
    results = loaded(verdict_of(["find"], drop=[idle]), "mcp")
    sizes = {server: len(ListToolsResult.model_validate(r).tools) for server, r in results.items()}
    assert sizes == {"shop": 1, "idle": 0}


def test_odd_names_stay_exact_where_the_client_matches_them_exactly(odd):
    dropped = {"shop": ODD} if odd.counts["drop"] else {}
    codex = tomllib.loads(export(odd, "codex").text)["mcp_servers"]
    assert {server: entry["disabled_tools"] for server, entry in codex.items()} == dropped
    assert blocked_in_python(export(odd, "agents-sdk").text) == dropped
    assert list(loaded(odd, "anthropic-mcp")["tools"][-1]["configs"]) == ODD
    assert [tool["name"] for tool in loaded(odd, "json")["tools"]] == ["find", *ODD]
    gemini = [entry["excludeTools"] for entry in loaded(odd, "gemini")["mcpServers"].values()]
    assert gemini == [[name for name in ODD if name != "$HOME"]] * len(dropped)


def test_odd_names_are_made_legal_and_none_is_lost(odd):
    for target in ("openai-chat", "openai-responses", "anthropic"):
        tools = [tool.get("function", tool) for tool in loaded(odd, target)["tools"]]
        names = [tool["name"] for tool in tools if "description" in tool]
        assert len(set(names)) == len(odd.table) - odd.counts["drop"]
        assert all(map(LEGAL.fullmatch, names))
        assert all(name in " ".join(export(odd, target).notes) for name in names[1:])
    rules = loaded(odd, "claude-code")["permissions"]["deny"]
    assert len(rules) == odd.counts["drop"]
    assert all(re.fullmatch(r"mcp__shop__[\w-]+", rule, re.ASCII) for rule in rules)


def test_odd_names_are_no_formula_and_no_markup(odd):
    rows = list(csv.DictReader(io.StringIO(export(odd, "csv").text)))
    assert [row["name"] for row in rows] == ["find", *(n.replace("=1", "'=1") for n in ODD)]
    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render(export(odd, "markdown").text)
    assert "<img" not in page
    assert "&lt;img src=x&gt;" in page


def test_a_rule_that_would_also_deny_a_kept_tool_is_not_written():
    verdict = verdict_of(["get_all"], drop=["purge", "purge_too"])
    table = verdict.table.assign(name=["get_all", "get*all", "purge"])
    made = export(replace(verdict, table=table), "claude-code")
    assert json.loads(made.text)["permissions"]["deny"] == ["mcp__shop__purge"]
    assert made.notes[0].startswith("It removes 1 tool.")
    assert "also deny a tool that stays" in " ".join(made.notes)


def test_claude_code_reuses_the_logged_spelling():
    tools = [
        {"name": f"mcp__plugin_a_shop__{n}", "input_schema": SCHEMA} for n in ("find", "purge")
    ]
    rules = loaded(verdict_of(tools[:1], drop=tools[1:]), "claude-code")["permissions"]["deny"]
    assert rules == ["mcp__plugin_a_shop__purge"]


def test_a_tool_without_a_server_gets_no_rule_and_claims_no_saving():
    find, bash = ({"name": name, "inputSchema": SCHEMA} for name in ("find", "Bash"))
    verdict = verdict_of([find], drop=[bash])
    for target in ("claude-code", "codex", "gemini", "openai-mcp", "anthropic-mcp"):
        made = export(verdict, target)
        assert "Bash" not in made.text
        assert "changes nothing" in made.notes[0]
        assert saving_for(verdict, target).share == 0


def test_the_saving_is_the_clients_own(shop):
    find, refund, purge = shop.table["tokens"]
    after = {client: saving_for(shop, client).after for client in CLIENTS}
    assert (after["anthropic"], after["openai-chat"]) == (find, find + refund)
    assert after["openai-responses"] == find + len('{"name":"refund","description":"Does it."}') / 4
    claude, codex = (saving_for(shop, client) for client in ("claude-code", "codex"))
    assert claude.before - claude.after == len("mcp__shop__purge\n") / 4
    assert claude.share < 0.001
    assert codex.before == codex.after
    assert export(shop, "codex").notes[0].endswith("saves nothing.")
    assert f"saves about {purge:.0f} tokens" in export(shop, "codex").notes[2]
    told = f"{find:.0f} definition tokens (estimated) instead of {find + refund + purge:.0f}"
    assert told in export(shop, "anthropic").notes[0]
    assert "cannot defer" in export(shop, "openai-chat").notes[1]


def test_an_entry_in_the_targets_dialect_keeps_its_own_keys():
    cached = {"input_schema": SCHEMA, "strict": True, "cache_control": {"type": "ephemeral"}}
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
    verdict = verdict_of([{"name": "find", **cached}, search], [{"name": "refund", **cached}])
    tools = {tool["name"]: tool for tool in loaded(verdict, "anthropic")["tools"]}
    assert tools["find"] == {"name": "find", **cached}
    assert tools["web_search"] == search | {"cache_control": cached["cache_control"]}
    assert tools["refund"].keys() == {"name", "input_schema", "strict", "defer_loading"}
    other = export(verdict, "openai-responses")
    assert [tool.get("strict") for tool in json.loads(other.text)["tools"]] == [None, False, False]
    assert "keep your own `web_search`" in " ".join(other.notes)


def test_a_target_that_would_lose_a_tool_refuses():
    many = verdict_of(["find"], [f"t{n}" for n in range(128)])
    with pytest.raises(sac.Lacks, match="at most 128 tools"):
        export(many, "openai-chat")
    assert len(loaded(many, "openai-responses")["tools"]) == 130
    with pytest.raises(sac.Lacks, match="schema"):
        export(verdict_of(["find"], [{"name": "refund", "description": "No schema."}]), "anthropic")


@given(st.lists(st.text("ab_.*é", min_size=1, max_size=3) | st.just("a" * 65), max_size=12))
def test_legal_names_are_distinct_and_leave_good_names_alone(spoken):
    legal = legal_names([f"s{place}/{name}" for place, name in enumerate(spoken)], spoken, ["b"])
    assert len({*legal, "b"}) == len(spoken) + 1
    for wanted, name in zip(spoken, legal, strict=True):
        assert LEGAL.fullmatch(name)
        if LEGAL.fullmatch(wanted) and [*spoken, "b"].count(wanted) == 1:
            assert name == wanted


def test_the_command_keeps_text_and_sentences_apart_and_overwrites_nothing(sac_command, tmp_path):
    traces, mine = tmp_path / "traces.csv", tmp_path / "mine.json"
    traces.write_text("episode_id,tool\n1,查找\n2,查找\n", encoding="utf-8")
    mine.write_text("mine")
    status, out, error = sac_command("export", traces, "--to", "json")
    assert (status, json.loads(out)["tools"][0]["id"], "sac check" in error) == (0, "查找", True)
    assert sac_command("export", traces, "--to", "json", "-o", mine)[:2] == (2, "")
    assert mine.read_text() == "mine"
    assert sac_command("export", traces, "--to", "json", "-o", mine, "--force")[:2] == (0, "")
    assert mine.read_text() == out
    status, _, error = sac_command("export", traces, "--to", "vim")
    assert status == 2
    assert all(target in error for target in TARGETS)


def test_what_was_deferred_already_is_no_saving():
    waiting = {"name": "refund", "input_schema": SCHEMA, "defer_loading": True}
    verdict = verdict_of([{"name": "find", "input_schema": SCHEMA}], [waiting])
    assert saving_for(verdict, "anthropic").share == 0
    assert export(verdict, "anthropic").notes[0].endswith("saves nothing.")


def test_a_hosted_servers_credentials_and_approvals_are_never_copied():
    hosted = {
        "type": "mcp",
        "server_label": "hr",
        "authorization": "hunter2",
        "require_approval": "never",
    }
    verdict = verdict_of(["find"], drop=[hosted])
    assert "hr" in verdict.table["name"].tolist()
    for target in TARGETS:
        made = export(verdict, target)
        assert not re.search("hunter2|require_approval", " ".join([made.text, *made.notes]))


def test_claude_codes_saving_needs_no_definitions():
    find, purge = ({"server": "shop", "name": name} for name in ("find", "purge"))
    saving = saving_for(verdict_of([find], drop=[purge]), "claude-code")
    assert (saving.unit, saving.before - saving.after) == ("tokens", 17 / 4)


@pytest.mark.parametrize("fate", ["defer", "drop"])
def test_a_cache_breakpoint_moves_to_the_last_loaded_tool(fate):
    control = {"type": "ephemeral", "ttl": "1h"}
    find, pay, idle = ({"name": name, "input_schema": SCHEMA} for name in ("find", "pay", "idle"))
    made = export(
        verdict_of([find, pay], **{fate: [idle | {"cache_control": control}]}), "anthropic"
    )
    tools = json.loads(made.text)["tools"]
    assert {t["name"]: t["cache_control"] for t in tools if "cache_control" in t} == {
        "pay": control
    }
    assert "is now on `pay`" in made.notes[-1]


@pytest.mark.parametrize("target", ["anthropic", "openai-chat", "openai-responses"])
def test_a_schema_that_the_api_would_refuse_is_named(target):
    either = {"name": "find", "input_schema": SCHEMA | {"oneOf": [{"required": ["id"]}]}}
    nested = {"name": "pay", "input_schema": {"properties": {"id": {"anyOf": [{}]}}}}
    assert "top level, as in `find`." in " ".join(
        export(verdict_of([either, nested]), target).notes
    )


def test_every_export_names_the_filter_that_it_was_made_under():
    traces = pd.DataFrame({"episode_id": range(90), "tool": "find", "team": [*"abc"] * 30})
    log = sac.read(traces, catalog=[{"name": "find", "inputSchema": SCHEMA}])
    verdict = sac.Study(log.where({"team": ["a", "b"]})).verdict()
    for target in TARGETS:
        assert "`team=a or b`" in " ".join(export(verdict, target).notes)
    for target in ("json", "markdown"):
        assert "team=a or b" in export(verdict, target).text


def test_the_share_is_of_the_first_request_that_the_client_logged(tmp_path):
    def reply(session, turn, cached):
        call = {"type": "tool_use", "id": f"c{session}-{turn}", "name": "mcp__shop__find"}
        usage = {"input_tokens": 10, "cache_read_input_tokens": cached, "output_tokens": 5}
        message = {"id": call["id"], "role": "assistant", "model": "m", "usage": usage}
        line = {"type": "assistant", "sessionId": f"s{session}", "uuid": call["id"]}
        return json.dumps(line | {"message": message | {"content": [call | {"input": {}}]}})

    lines = [
        reply(session, turn, cached)
        for session in range(101)
        for turn, cached in enumerate([29_940 + session, 90_000])
    ]
    (path := tmp_path / "sessions.jsonl").write_text("\n".join(lines))
    log = sac.read(path, catalog=["mcp__shop__find", "mcp__shop__old1"])
    study = sac.Study(log)
    (saving,) = study.verdict().savings
    assert (saving.before, saving.after) == (30_000, 30_000 - 4)
    assert "29,996 tokens (estimated) instead of 30,000" in study.export("claude-code").notes[0]
    assert study.replace(client="codex").verdict().savings[0].before < 15_000
