"""Claude Code, Codex and MCP traffic."""

import itertools
import json

import pytest

from benchmarks import transcripts
from sac_analysis import progress, read
from tests.logs.formats.reading import episodes_in, file_of, found_in, steps, steps_in, steps_of
from tests.logs.formats.writers import Run, Use, claude_lines, codex_lines, lines, mcp_messages


def claude(number, spelt, session=None, **more):
    session = {"sessionId": Run(session, []).id} if session is not None else {}
    return list(claude_lines(Run(number, steps(spelt)), **session, **more))


def test_resumed_forked_and_sub_agent_files_are_one_episode_in_any_order():
    original = claude(0, "a|b!")
    resumed = claude(0, "a|b!", session=1) + claude(1, "a")
    forked = claude(0, "a", session=2)[:3] + claude(2, "c")
    helper = claude(3, "d", session=1, isSidechain=True)
    for files in itertools.permutations([original, resumed, forked, helper]):
        (episode,) = episodes_in(*files)
        assert (episode.id, steps_of(episode)) == (Run(0, []).id, "a|b!|a|c|d")


def test_a_resumed_conversation_that_had_no_call_yet():
    assert steps_in(claude(0, ""), claude(0, "", session=1) + claude(1, "a")) == ["a"]


def test_sessions_that_count_their_ids_alike_stay_apart():
    use = {"type": "tool_use", "id": "t1", "name": "a", "input": {}}
    line = {"type": "assistant", "uuid": "u1", "message": {"id": "m1", "content": [use]}}
    assert steps_in([line | {"sessionId": s} for s in "xxy"]) == ["a", "a"]


def test_a_sub_agent_relayed_as_progress_counts_once_beside_its_own_file():
    helper = claude(1, "b!", session=0, isSidechain=True)
    relayed = [
        {"type": "progress", "data": {"type": "agent_progress", "message": line}} for line in helper
    ]
    main = claude(0, "Agent") + relayed
    assert steps_in(main) == steps_in(main, helper) == ["Agent|b!"]


def test_the_request_is_what_the_model_was_asked():
    def user(content, **more):
        return {"type": "user", "sessionId": Run(0, []).id, "message": {"content": content}, **more}

    local = [
        user("Caveat: ...", isMeta=True),
        user("<command-name>/clear</command-name>"),
        user("<local-command-stdout></local-command-stdout>"),
        user("Warmup", isSidechain=True),
    ]
    command = user("<command-name>/fix</command-name><command-args>it</command-args>")
    assert episodes_in(local) == []
    assert episodes_in(local + claude(0, "a"))[0].task_text == "Do it."
    assert episodes_in([command, *claude(0, "a")[1:]])[0].task_text == "/fix it"


def test_deferred_names_are_a_catalog_and_built_ins_stand_apart():
    names = ["mcp__shop__find", "mcp__shop__purge", "WebFetch"]
    listed = {"attachment": {"type": "deferred_tools_delta", "addedNames": names}}
    session = claude(0, "Read|mcp__shop__find|mcp__wiki__find")
    log = read(file_of([session[0] | listed | {"message": None}, *session]))
    tools = log.tools.set_index("id")
    assert list(tools.index) == ["shop/find", "shop/purge", "wiki/find", "Read"]
    assert tools["known"].all()
    assert list(tools.index[tools["builtin"]]) == ["Read"]


def test_a_built_in_that_the_catalog_lists_is_one_even_if_never_called():
    tools = read(file_of(claude(0, "mcp__shop__find")), catalog=["WebFetch", "find", "purge"]).tools
    assert tools.loc[tools["builtin"], "id"].tolist() == ["WebFetch"]


def test_stream_json_output():
    stream = [{"type": "system", "session_id": "s", "mcp_servers": [], "tools": ["mcp__a__b"]}]
    stream += [
        {"type": line["type"], "message": line["message"], "session_id": "s"}
        for line in claude(0, "Read!")
    ]
    (episode,) = episodes_in(stream)
    assert (episode.id, steps_of(episode), episode.offered) == ("s", "Read!", ("mcp__a__b",))


def test_a_projects_folder_with_its_clutter(tmp_path):
    files = {
        "p/s.jsonl": lines(claude(0, "Agent")),
        "p/s/subagents/agent-1.jsonl": lines(claude(1, "mcp__a__b", session=0, isSidechain=True)),
        "p/s/subagents/agent-1.meta.json": '{"agentType": "Explore"}',
        "p/s/tool-results/t.txt": "some, output\nof, a tool",
        "p/s/tool-results/u.json": '[{"type": "text", "text": "output"}]',
        "p/only-summary.jsonl": '{"type": "summary", "summary": "", "leafUuid": "u"}',
        "p/empty.jsonl": "",
        "p/sessions-index.json": '{"version": 1, "entries": [{"sessionId": "s"}]}',
        "p/memory/MEMORY.md": "# Notes",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    log = read(tmp_path)
    assert (len(log.episodes), list(log.tools["id"][log.calls["tool"]])) == (1, ["Agent", "a/b"])


def codex(number, spelt, **meta):
    return list(codex_lines(Run(number, steps(spelt)), **meta))


def event(**payload):
    return {"timestamp": Run(0, []).iso(500), "type": "event_msg", "payload": payload}


def test_codex_forks_and_sub_agents_join_their_parent():
    parent, spawn = codex(0, "a b"), {"parent_thread_id": Run(0, []).id}
    meta, *own = codex(1, "c", forked_from_id=Run(0, []).id)
    helper = codex(2, "d", source={"subagent": {"thread_spawn": spawn}})
    for files in itertools.permutations([parent, [meta, *parent, *own], helper]):
        (episode,) = episodes_in(*files)
        assert (episode.id, steps_of(episode)) == (Run(0, []).id, "a b|c|d")


def test_codex_end_events_give_raw_names_errors_and_calls_made_by_scripts():
    *start, request, output, _ = codex(0, "find")
    request["payload"]["namespace"] = "mcp__seed_shop__"
    ended = event(
        type="mcp_tool_call_end",
        call_id=request["payload"]["call_id"],
        invocation={"server": "seed-shop", "tool": "find"},
        duration={"secs": 1, "nanos": 5e8},
        result={"Err": "down"},
    )
    item = {"type": "McpToolCall", "id": "x", "server": "wiki", "tool": "add", "status": "failed"}
    assert steps_in([*start, request]) == ["mcp__seed_shop__find"]
    (episode,) = episodes_in(
        [*start, request, ended, output, event(type="item_completed", item=item)]
    )
    assert steps_of(episode) == "seed-shop/find!|wiki/add!"
    assert (episode.calls[0].latency_ms, episode.calls[0].builtin) == (1500, False)


def test_codex_before_the_envelope_and_with_reused_ids():
    call = {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": "0"}
    result = json.dumps({"output": "x" * 500, "metadata": {"exit_code": 2}}, separators=",:")
    output = {"type": "function_call_output", "call_id": "0", "output": result}
    meta = {"id": "s", "timestamp": "2025-05-01T00:00:00Z", "instructions": None}
    found = steps_in([meta, call, output, call, {"type": "web_search_call"}])
    assert found == ["shell!|shell web_search"]


def rpc(number, **fields):
    return {"jsonrpc": "2.0", "id": number, **fields}


def test_mcp_ids_of_both_sides_pages_and_further_input():
    call = rpc(1, method="tools/call", params={"name": "a"})
    again = rpc(1, method="tools/call", params={"name": "a", "inputResponses": {}})
    pages = [rpc(9, result={"tools": [{"name": name, "inputSchema": {}}]}) for name in "ab"]
    traffic = [*pages, call, rpc(1, method="ping"), rpc(1, result={}), rpc(1, error={"code": 1})]
    traffic += [call, rpc(1, result={"resultType": "input_required"}), again, rpc(1, result={})]
    (episode,) = episodes_in(traffic)
    assert (steps_of(episode), episode.offered) == ("a!|a", ("a", "b"))


def test_claude_desktops_text_log_with_a_shortened_line():
    run = Run(0, [[Use("find", error=True)], [Use("add", {"text": "x" * 50})]])
    text = "".join(
        f"{run.iso(tick)} [{server}] [info] Message from client: {json.dumps(message)} {{ a: 1 }}\n"
        for tick, message in enumerate(mcp_messages(run))
        for server in ("shop", "wiki")
    )
    episodes, info = found_in(
        "Starting\n" + text.replace("x" * 50 + '"}}}', "", 1), catalog=["add"]
    )
    assert list(map(steps_of, episodes)) == ["shop/find!", "wiki/find!|wiki/add"]
    assert (episodes[0].calls[0].latency_ms, info.mentioned) == (1000, {"add"})


@pytest.mark.parametrize("client", transcripts.CLIENTS)
def test_the_benchmarks_folder_is_read_whole_with_progress(client, tmp_path):
    transcripts.write(tmp_path, 1, client)
    shares = []
    with progress.listening(lambda label, n, of: label == "Reading logs" and shares.append(n / of)):
        log = read(tmp_path)
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert len(log.calls) == written.count(b'"tool_use",') + written.count(b'"function_call",') > 0
    assert shares == sorted(shares)
    assert shares[0] < 0.1 < 1 == shares[-1]
