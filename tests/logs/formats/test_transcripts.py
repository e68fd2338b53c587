"""Claude Code, Codex and MCP traffic."""

import contextlib
import itertools
import json
import random

import pytest

from benchmarks import transcripts
from sac_analysis import progress, read
from sac_analysis.errors import SacError
from sac_analysis.logs.formats import claude_code, registry
from sac_analysis.logs.formats.messages import Tokens
from tests.logs.formats.reading import episodes_in, file_of, found_in, steps, steps_in, steps_of
from tests.logs.formats.test_damage import mutated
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


@pytest.mark.parametrize("spelt", [7, 7.0, "7"])
def test_token_counts_however_they_are_spelt(spelt):
    session = claude(0, "a")
    session[1]["message"]["usage"] = {"output_tokens": spelt}
    (episode,) = episodes_in(session)
    assert (steps_of(episode), episode.turns[0].output) == ("a", 7)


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
        "p/s/subagents/workflows/w/journal.jsonl": '{"type": "started", "agentId": "1"}',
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


def said(number, content, kind="user", session=0, **more):
    """A line of Claude Code's, at second ``number``."""
    message = {"content": content} | more.pop("message", {})
    ids = {"sessionId": Run(session, []).id, "uuid": Run(100 + number, []).id}
    return {"type": kind, "timestamp": Run(0, []).iso(number), "message": message} | ids | more


def reply(number, *blocks, name=None, output=1, **more):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 100, "output_tokens": output}
    usage["cache_creation_input_tokens"] = 30
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 20}
    message = {"id": f"msg_{name or number:020}", "model": "opus", "usage": usage}
    return said(number, list(blocks), "assistant", message=message, **more)


def use(number, name, **arguments):
    return {"type": "tool_use", "id": f"toolu_{number:020}", "name": name, "input": arguments}


def returned(number, content, error=False):
    block = {"type": "tool_result", "tool_use_id": f"toolu_{number:020}", "content": content}
    return [block | {"is_error": error}]


SESSION = [
    said(0, "<system_instruction>You work in Studio.</system_instruction>\n\nShip it."),
    said(0, None, "attachment", attachment={"type": "skill_listing", "names": ["lint", "idle"]})
    | {"message": None},
    reply(1, use(1, "Skill", skill="lint")),
    reply(2, use(2, "Agent", subagent_type="Explore"), name=1, output=50),
    said(3, returned(1, "héllo\n")),
    said(4, "Look around.", isSidechain=True, agentId="a1"),
    reply(5, use(3, "Bash"), isSidechain=True, agentId="a1"),
    said(6, returned(3, "Exit code 1", True), isSidechain=True, agentId="a1"),
    said(7, returned(2, [{"type": "text", "text": "ab"}, {"type": "image", "source": {}}])),
    said(8, "<task-notification>Done</task-notification>"),
    said(9, None, "system", subtype="compact_boundary") | {"message": None},
    said(10, "Summary so far", isCompactSummary=True),
    said(11, "Now tag it."),
    reply(12, use(4, "Edit")),
    said(13, returned(4, "The user doesn't want to proceed with this tool use. Stop.", True)),
    reply(14, {"type": "text", "text": "Stopped."}),
]


@pytest.mark.parametrize("copies", [1, 2])
def test_all_that_a_transcript_records(copies):
    resumed = [line | {"sessionId": Run(1, []).id} for line in SESSION]
    (episode,) = episodes_in(*[SESSION, resumed][:copies])
    assert [
        (c.name, c.step, c.error, c.declined, c.result_size, c.invokes, c.thread, c.error_text)
        for c in episode.calls
    ] == [
        ("Skill", 0, False, False, 6, "skill:lint", "", ""),
        ("Agent", 0, False, False, 2, "agent:Explore", "", ""),
        ("Bash", 1, True, False, 11, "", "a1", "Exit code 1"),
        ("Edit", 2, None, True, 58, "", "", ""),
    ]
    turns = [(t.step, t.thread, t.after_compaction, t.output) for t in episode.turns]
    assert turns == [(0, "", False, 50), (1, "a1", False, 1), (2, "", True, 1), (3, "", False, 1)]
    assert Tokens.of(episode.turns[0]) == (3, 10, 20, 100, 50)
    assert episode.task_text == "Ship it."
    assert [(message.step, message.text) for message in episode.messages] == [(2, "Now tag it.")]
    assert episode.invocable == ("skill:lint", "skill:idle")


def test_a_fork_leaves_its_original_the_id_whatever_lines_end_them():
    bookkeeping = {"type": "cost-state"}
    fork = [line | {"sessionId": Run(0, []).id} for line in [*SESSION, reply(20), bookkeeping]]
    original = [line | {"sessionId": Run(5, []).id} for line in [*SESSION, bookkeeping]]
    assert [episode.id for episode in episodes_in(fork, original)] == [Run(5, []).id]


def test_a_list_of_used_tools_is_no_offer():
    used = {"type": "tools-used", "sessionId": Run(0, []).id, "tools": ["mcp__shop__find"]}
    assert episodes_in([*claude(0, "mcp__shop__find"), used])[0].offered is None


def test_a_server_that_is_always_loaded_is_on_offer_beside_the_deferred_ones():
    def session(number, spelt):
        first, *rest = claude(number, spelt)
        listed = {"type": "deferred_tools_delta", "addedNames": ["mcp__crm__find"]}
        return [first, first | {"message": None, "attachment": listed}, *rest]

    files = [session(n, spelt) for n, spelt in enumerate(["mcp__a_b__x", "", "mcp__a_b__x", ""])]
    log = read(list(map(file_of, files)), catalog=["a.b/x", "a.b/y", "crm/find", "off/z"])
    offered = log.offers[log.episodes["offer"].to_numpy()].toarray()
    assert offered.tolist() == [[1, 1, 1, 0]] * 3 + [[0, 0, 1, 0]]


def hook(name, number, tool, **more):
    ids = {"session_id": Run(0, []).id, "tool_use_id": f"toolu_{number:020}"}
    return {"hook_event_name": name, "tool_name": tool, "tool_input": {}} | ids | more


HOOKS = [
    {"hook_event_name": "UserPromptSubmit", "session_id": Run(0, []).id, "prompt": "Go."},
    hook("PreToolUse", 1, "a"),
    hook("PreToolUse", 2, "b"),
    hook("PostToolUse", 1, "a", tool_response="fine"),
    hook("PostToolUseFailure", 2, "b", error="broke"),
    hook("PermissionDenied", 3, "c"),
]


def test_hook_events_before_and_after_calls_or_only_after():
    (episode,) = episodes_in(HOOKS)
    assert (steps_of(episode), episode.task_text) == ("a b!|c", "Go.")
    assert (episode.calls[1].error_text, episode.calls[2].declined) == ("broke", True)
    assert steps_in(HOOKS[3:]) == ["a|b!|c"]
    assert steps_in([line | {"tool_use_id": None} for line in HOOKS + HOOKS]) == ["a b!|c|a b!|c"]
    assert episodes_in(HOOKS, HOOKS) == [episode]
    assert episodes_in(HOOKS, SESSION) == episodes_in(SESSION)


def test_calls_without_names_are_counted_as_unreadable():
    cut = lines(SESSION) + json.dumps(reply(20, use(9, "rare"))).partition('"name"')[0]
    for content in (cut, [*SESSION, reply(20, use(9, ""))]):
        (episode,), info = found_in(content, names=["folder/s.jsonl"])
        assert len(episode.calls) == 4
        assert [(doubt.source, doubt.calls) for doubt in info.unreadable] == [("s.jsonl", 1)]
    named = json.dumps(reply(20, use(9, "rare")) | {"stop_reason": "tool_use"})[:-1]
    assert not found_in(lines(SESSION) + named)[1].unreadable


def test_a_look_alike_with_other_messages_is_not_taken_for_claude_code():
    line = said(0, None, "assistant") | {"message": {"parts": [{"functionCall": {"name": "a"}}]}}
    assert claude_code.identify(line) is None


def test_kept_content_comes_back_whole_from_disk(monkeypatch):
    monkeypatch.setattr(registry, "_SPOOL", 10)
    (episode,) = episodes_in(SESSION, keep_content=True)
    assert [call.result for call in episode.calls[:3]] == ["héllo\n", "ab", "Exit code 1"]
    assert episode.calls[0].arguments == {"skill": "lint"}
    assert not any(call.result for call in episodes_in(SESSION)[0].calls)


def item(**payload):
    return event(**payload) | {"type": "response_item"}


def counted(total):
    last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 7}
    info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": last}
    return event(type="token_count", info=info)


def completed(**fields):
    return event(type="item_completed", item={"status": "completed"} | fields)


ROLLOUT = [
    codex(0, "")[0],
    {"type": "turn_context", "payload": {"model": "gpt"}},
    item(type="message", role="user", content=[{"text": "Go."}]),
    event(type="user_message", message="Go."),
    item(type="custom_tool_call", call_id="1", name="exec", input="cat /s/lint/SKILL.md"),
    counted(100),
    completed(type="McpToolCall", id="x", server="shop", tool="find"),
    completed(type="CommandExecution", id="y", status="failed", aggregated_output="oops"),
    item(
        type="custom_tool_call_output", call_id="1", output=[{"type": "input_text", "text": "ab"}]
    ),
    counted(100),
    {"type": "compacted", "payload": {"message": "Summary"}},
    item(type="message", role="user", content=[{"text": "Again."}]),
    event(type="user_message", message="Again."),
    item(type="function_call", call_id="2", name="shell", arguments="{}"),
    item(type="function_call_output", call_id="2", output="exec command rejected by user"),
    counted(200),
]


def test_all_that_a_rollout_records_with_a_scripts_calls_in_one_step():
    (episode,) = episodes_in(ROLLOUT, ROLLOUT)
    assert steps_of(episode) == "exec shop/find exec_command!|shell"
    script, _, command, refused = episode.calls
    assert (script.result_size, script.invokes) == (2, "skill:lint")
    assert (command.error_text, refused.declined, refused.error) == ("oops", True, None)
    turns = [(t.step, t.model, t.after_compaction, *Tokens.of(t)) for t in episode.turns]
    assert turns == [(0, "gpt", False, 40, 0, 0, 60, 7), (1, "gpt", True, 40, 0, 0, 60, 7)]
    assert (episode.task_text, [m.text for m in episode.messages]) == ("Go.", ["Again."])


def printed(kind, number, **fields):
    return {"type": f"item.{kind}", "item": {"id": f"item_{number}"} | fields}


EXEC = [
    {"type": "thread.started", "thread_id": Run(0, []).id},
    printed("started", 0, type="command_execution", command="ls", status="in_progress"),
    printed("started", 1, type="mcp_tool_call", server="s", tool="t", status="in_progress"),
    printed("completed", 0, type="command_execution", exit_code=2, status="failed"),
    printed("completed", 1, type="mcp_tool_call", server="s", tool="t", status="completed"),
    printed("completed", 2, type="file_change", changes=[], status="completed"),
    printed("completed", 3, type="agent_message", text="Done."),
    {"type": "turn.completed", "usage": {"input_tokens": 9, "cached_input_tokens": 4}},
]


def test_the_output_of_codex_exec_alone_twice_and_beside_its_rollout():
    (episode,) = episodes_in(EXEC, EXEC)
    assert steps_of(episode) == "exec_command! s/t|apply_patch"
    assert list(map(Tokens.of, episode.turns)) == [(5, 0, 0, 4, 0)]
    assert episodes_in(EXEC, ROLLOUT) == episodes_in(ROLLOUT)


@pytest.mark.parametrize("records", [SESSION, HOOKS, ROLLOUT, EXEC])
def test_fuzzing(records):
    chance, n_read = random.Random(0), 0
    for trial in range(100):
        with contextlib.suppress(SacError):
            episodes = episodes_in(mutated(records, chance), keep_content=trial % 2)
            assert all(call.name and call.id for episode in episodes for call in episode.calls)
            n_read += bool(episodes)
    assert n_read > 50


def test_a_desktop_log_that_hides_names_is_doubted_or_refused():
    prefix = "2026-03-01T09:00:00Z [shop] [info] Message from client: "
    named = prefix + json.dumps(rpc(1, method="tools/call", params={"name": "a"})) + "\n"
    hidden = prefix + 'method="tools/call" id=2 params\n'
    (doubt,) = found_in(named + hidden)[1].unreadable
    assert (doubt.calls, doubt.server) == (1, "shop")
    with pytest.raises(SacError, match="2 of 2 calls were logged without the tool's name"):
        episodes_in(hidden * 2)
