"""Further coding agents, evaluation harnesses, frameworks and gateways, on generated logs."""

import io
import json
import random
import zipfile

import pytest

from sac_analysis import read
from sac_analysis.errors import SacError
from sac_analysis.logs.formats.messages import Tokens
from sac_analysis.logs.formats.registry import recognise
from tests.logs.formats import agent_writers as write
from tests.logs.formats.agent_writers import AGENTS
from tests.logs.formats.reading import episodes_in, file_of, found_in, steps, steps_in, steps_of
from tests.logs.formats.writers import Run, Use, as_csv, claude_lines, lines


def tokens_of(episode):
    return [sum(counts) for counts in zip(*map(Tokens.of, episode.turns), strict=True)]


def tokens_for(n_turns):
    return [n_turns * count for count in (60, 0, 0, 40, 10)]


def spelt(chance):
    def call():
        return chance.choice("abc") + chance.choice(["", "", "!"])

    sizes = chance.choices([1, 2, 3], k=chance.randint(1, 4))
    return "|".join(" ".join(call() for _ in range(size)) for size in sizes)


@pytest.mark.parametrize("name", AGENTS)
def test_what_was_written_is_read(name):
    chance = random.Random(0)
    truth = [spelt(chance) for _ in range(20)]
    runs = [Run(n, steps(calls), f"Request {n}", n % 2) for n, calls in enumerate(truth)]
    episodes, info = found_in(*(AGENTS[name]([run]) for run in runs))
    assert not info.unreadable
    assert {episode.format for episode in episodes} == {name.split()[0]}
    assert [episode.task_text for episode in episodes] == [run.request for run in runs]
    assert len({episode.id for episode in episodes}) == len(runs)
    if name in ("cursor transcript", "litellm"):  # They cannot say that a call failed.
        assert list(map(steps_of, episodes)) == [calls.replace("!", "") for calls in truth]
    else:
        assert list(map(steps_of, episodes)) == truth
        for call in (call for episode in episodes for call in episode.calls):
            assert (call.result_size, call.error_text) == ((5, "broke") if call.error else (4, ""))
    if not name.startswith(("cursor transcript", "ai-sdk")):  # They hold no usage.
        assert list(map(tokens_of, episodes)) == [tokens_for(len(run.steps)) for run in runs]


@pytest.mark.parametrize("name", AGENTS)
def test_a_copy_counts_once(name):
    content = AGENTS[name]([Run(0, steps("a a|b"), reward=1)])
    names = [f"{folder}/{Run(0, []).id}.jsonl" for folder in "ab"]
    assert episodes_in(content, content, names=names) == episodes_in(content, names=names)


@pytest.mark.parametrize("name", AGENTS)
def test_a_call_without_a_name_is_accounted_for(name):
    episodes, info = found_in(AGENTS[name]([Run(0, [[Use("a")], [Use("")]])]))
    assert list(map(steps_of, episodes)) == ["a"]
    assert [entry.calls for entry in info.unreadable] == [1]


def test_gemini_servers_refusals_and_built_in_tools():
    *start, last, _ = write.gemini_lines(Run(0, steps("mcp_s_cut...off glob mcp_s_b! bare")))
    last["toolCalls"][0]["displayName"] = "long.name (my s MCP Server)"
    last["toolCalls"][2]["status"] = "cancelled"
    (episode,) = episodes_in([start[0], last, {"$rewindTo": last["id"]}], catalog=["s/bare"])
    assert steps_of(episode) == "my s/long.name glob mcp_s_b bare"
    assert [call.builtin for call in episode.calls] == [False, True, False, False]
    assert [call.declined for call in episode.calls] == [False, False, True, False]


def test_gemini_as_one_document_and_with_a_sub_agent():
    parent, child = Run(0, steps("a")), Run(1, steps("b"))
    head, *messages = write.gemini_lines(parent)
    sub_head, *sub = write.gemini_lines(child)
    files = [sub_head | {"kind": "subagent"}, *sub], head | {"messages": messages}
    names = f"chats/{parent.id}/x.jsonl", "chats/y.json"
    (episode,) = episodes_in(*files, names=names)
    assert (episode.id, episode.messages) == (parent.id, [])
    assert [(call.name, call.thread) for call in episode.calls] == [("a", ""), ("b", child.id)]


def test_qwen_is_not_taken_for_claude_code_and_its_telemetry_keeps_a_tool():
    first, *rest = write.qwen_lines(Run(0, steps("a")))
    event = {"uiEvent": {"event.name": "qwen-code.tool_call", "function_name": "mcp__s__rare"}}
    system = {"uuid": "1", "sessionId": first["sessionId"], "type": "system"}
    content = [system | {"subtype": "ui_telemetry", "systemPayload": event}, first, *rest]
    assert recognise(file_of(content)) == "qwen-code"
    assert steps_in(content) == ["a"]
    assert found_in(content, catalog=["s/rare", "s/idle"])[1].mentioned == {"s/rare"}


def test_copilot_servers_and_refusals():
    events = list(write.copilot_lines(Run(0, steps("my-s-find old-tool view!"))))
    events[3]["data"] |= {"mcpServerName": "my-s", "mcpToolName": "find"}
    events[-2]["data"]["error"]["code"] = "rejected"
    (episode,) = episodes_in(events)
    assert steps_of(episode) == "my-s/find old-tool view"
    assert [(call.builtin, call.declined) for call in episode.calls[1:]] == [(0, 0), (1, 1)]


def test_copilot_permission_that_was_denied():
    run = Run(0, steps("bash!"))
    events = list(write.copilot_lines(run))
    answer = {"toolCallId": events[3]["data"]["toolCallId"], "result": {"kind": "denied-by-rules"}}
    events.insert(4, write.copilot_event(run, 1, "permission.completed", **answer))
    ((call,),) = (episode.calls for episode in episodes_in(events))
    assert (call.declined, call.error) == (True, None)


def test_a_cursor_transcript_in_plain_text_is_a_doubt(tmp_path):
    (tmp_path / "new.jsonl").write_text(AGENTS["cursor transcript"]([Run(0, steps("a"))]))
    (tmp_path / "old.txt").write_text("assistant:\n[Tool call] rare\n")
    assert read(tmp_path, catalog=["a", "rare"]).tools["unreadable"].all()


def test_a_folder_named_agent_outside_a_trial_loses_nothing():
    contents = AGENTS["atif"]([Run(0, steps("a"))]), lines(claude_lines(Run(1, steps("b"))))
    assert sorted(steps_in(*contents, names=["agent/a.json", "agent/b.jsonl"])) == ["a", "b"]


@pytest.mark.parametrize("last_total", [2, 3])
def test_copilot_totals_of_a_resumed_session_start_again_or_count_on(last_total):
    run = Run(0, steps("a|b|c"))
    events = list(write.copilot_lines(run))[:-1]
    events.insert(5, write.copilot_shutdown(run, 5, 1))
    (episode,) = episodes_in([*events, write.copilot_shutdown(run, 99, last_total)])
    assert tokens_of(episode) == tokens_for(3)


def test_cursor_names_the_tool_behind_its_dispatcher():
    uses = [Use("CallMcpTool", {"server": s, "toolName": "a"}) for s in ("user-x", "project-0-p-y")]
    main, sub = Run(0, [[*uses, Use("Read"), Use("CallMcpTool")]]), Run(1, steps("Grep"))
    names = f"{main.id}/subagents/{sub.id}.jsonl", f"{main.id}/{main.id}.jsonl"
    contents = (list(write.cursor_lines(run)) for run in (sub, main))
    (episode,), info = found_in(*contents, names=names, catalog=["y/a"])
    assert (episode.id, steps_of(episode)) == (main.id, "x/a y/a Read|Grep")
    assert [call.builtin for call in episode.calls] == [False, False, True, True]
    assert episode.time == 1_772_507_100  # 2026-03-03 03:05 UTC
    assert [entry.calls for entry in info.unreadable] == [1]


def test_cursor_hooks_are_not_taken_for_claude_codes():
    hook = {"hook_event_name": "postToolUse", "session_id": "1", "cursor_version": "3"}
    with pytest.raises(SacError, match="hook events"):
        episodes_in([hook | {"tool_name": "MCP:a"}])


def test_an_openclaw_fork_continues_its_original():
    original = list(write.openclaw_lines(Run(0, steps("exec|a"))))
    header, *copied = write.openclaw_lines(Run(0, steps("exec|a|b")))
    fork = [header | {"id": "fork", "parentSession": "x.jsonl"}, *copied]
    (episode,) = episodes_in(fork, original, {"agent:main:main": {"sessionId": "fork"}})
    assert (episode.id, steps_of(episode)) == (header["id"], "exec|a|b")
    assert [call.builtin for call in episode.calls] == [True, False, False]
    assert tokens_of(episode) == tokens_for(3)


def test_an_eval_archive_gives_epochs_as_reruns_of_a_task():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for number, epoch in [(1, 1), (1, 2), (2, 1), (2, 2)]:
            (log,) = write.inspect_log(
                Run(number, steps("a|b"), reward=number == epoch == 1), epoch
            )
            archive.writestr(f"samples/{number}_epoch_{epoch}.json", json.dumps(log["samples"][0]))
        summary = {"id": 1, "epoch": 1, "target": "", "model_usage": {}, "scores": {}}
        archive.writestr("summaries.json", json.dumps([summary]))
        archive.writestr("header.json", json.dumps({"eval": log["eval"]}))
    log = read(file_of(content.getvalue(), "run.eval"))
    rewards = log.episodes.groupby("task_id", observed=True)["reward"].mean()
    assert rewards.to_dict() == {"t/1": 0.5, "t/2": 0}
    assert (len(log.calls), log.n_tools) == (8, 4)


def test_inspect_sub_agents_graders_approvals_and_scores():
    (log,) = write.inspect_log(Run(0, steps("a!|b|c")))
    sample = log["samples"][0]
    sample["events"][1]["error"]["type"] = "approval"
    for event, span in zip(sample["events"][2:], ["in", "in", "grader", "grader"], strict=True):
        event["span_id"] = span
    sample["events"][:0] = [
        {"event": "span_begin", "id": "out", "type": "handoff"},
        {"event": "span_begin", "id": "in", "parent_id": "out", "type": "agent"},
        {"event": "span_begin", "id": "grader", "type": "scorer"},
    ]
    sample["scores"] = {"x": {"value": {"p": "P", "q": 3, "r": "prose"}}, "y": {"value": True}}
    (episode,), info = found_in(log)
    calls = [(call.name, call.declined, call.thread) for call in episode.calls]
    assert calls == [("a", True, ""), ("b", False, "out")]
    assert episode.scores == {"x.p": 0.5, "x.q": 3, "y": 1}
    assert info.definitions["d"]["description"] == "Does a job."


def test_harbor_trials_give_tasks_and_scores_and_the_agents_own_log_counts_once(tmp_path):
    for number in range(4):
        run, trial = Run(number, steps("a|b")), tmp_path / f"trial{number}"
        (trial / "agent/sessions").mkdir(parents=True)
        (trial / "agent/trajectory.json").write_text(lines(write.atif_trajectory(run)))
        (trial / "agent/sessions/own.jsonl").write_text(lines(claude_lines(run)))
        result = {"trial_name": trial.name, "task_name": f"t{number // 2}", "agent_info": {}}
        result["verifier_result"] = {"rewards": {"reward": number > 0}}
        (trial / "result.json").write_text(json.dumps(result))
    log = read(tmp_path)
    rewards = log.episodes.groupby("task_id", observed=True)["reward"].mean()
    assert rewards.to_dict() == {"t0": 0.5, "t1": 1}
    assert (len(log.episodes), len(log.calls), log.formats) == (4, 8, ("atif",))


def test_an_atif_continuation_does_not_repeat_its_context():
    (first,), (second,) = (write.atif_trajectory(Run(n, steps("a|b"))) for n in range(2))
    first["continued_trajectory_ref"] = "second.json"
    second["steps"][1]["is_copied_context"] = True
    assert steps_in(second, first, names=["second.json", "first.json"]) == ["a|b|b"]


def test_pydantic_ai_histories_a_line_each():
    spelt = [(0, "a"), (1, "b|final_result"), (0, "a|c")]
    histories = [list(write.pydantic_messages(Run(n, steps(calls)))) for n, calls in spelt]
    histories[1][2]["parts"][0]["outcome"] = "denied"
    first, second = episodes_in(histories)
    assert (steps_of(first), tokens_of(first)) == ("a|c", tokens_for(2))
    assert [(call.declined, call.builtin) for call in second.calls] == [(1, 0), (0, 1)]


def test_the_ai_sdks_other_parts():
    old = {"toolCallId": "1", "toolName": "a", "state": "result", "result": "fine"}
    parts = [
        {"type": "tool-invocation", "toolInvocation": old},
        {"type": "dynamic-tool", "toolCallId": "2", "toolName": "b", "state": "output-denied"},
        {"type": "tool-c", "toolCallId": "3", "state": "input-available", "providerExecuted": True},
    ]
    listed = [old | {"toolCallId": str(step), "step": step} for step in (4, 5)]
    messages = [{"parts": parts}, {"content": "", "toolInvocations": listed}]
    (episode,) = episodes_in([message | {"role": "assistant"} for message in messages])
    assert steps_of(episode) == "a b c|a|a"
    assert [(call.declined, call.builtin) for call in episode.calls[1:3]] == [(1, 0), (0, 1)]


def test_litellm_as_a_table_and_from_a_callback():
    rows = write.litellm_rows(Run(0, steps("a|b")))
    table = [{key: json.dumps(value).strip('"') for key, value in row.items()} for row in rows]
    payloads = [
        {key: row[key] for key in ("call_type", "startTime", "response")}
        | {"response_cost": 0, "trace_id": "run", **row["proxy_server_request"]}
        for row in rows
    ]
    assert steps_in(as_csv(table)) == steps_in({"data": rows}) == steps_in(payloads) == ["a|b"]


def test_litellm_rows_without_content_are_a_doubt_and_gateway_calls_count_once():
    rows = write.litellm_rows(Run(0, steps("a")))
    bare = rows[0] | {"request_id": "1", "proxy_server_request": {}, "response": {}}
    with pytest.raises(SacError, match="store_prompts_in_spend_logs"):
        episodes_in([bare])
    served = bare | {"call_type": "call_mcp_tool", "mcp_namespaced_tool_name": "s/rare"}
    assert steps_in([served | {"status": "failure"}]) == ["s/rare!"]
    episodes, info = found_in([*rows, bare, served], catalog=["s/rare", "s/idle"])
    assert (list(map(steps_of, episodes)), info.mentioned) == (["a"], {"s/rare"})
    assert len(info.unreadable) == 1


@pytest.mark.parametrize(
    "content",
    [
        [{"id": 1, "epoch": 1, "target": "x", "score": 1}],
        [{"type": "session", "id": "1"}],
        [{"type": "session.start", "data": {}}],
        {"schema_version": "2", "steps": []},
        "sessionId,projectHash,type,id\n1,2,gemini,3\n",
    ],
)
def test_what_only_resembles_a_format_is_not_claimed(content):
    assert recognise(file_of(content)) is None
