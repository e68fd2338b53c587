"""Further coding agents, evaluation harnesses, frameworks and gateways, on generated logs."""

import random

import pytest

from sac_analysis.logs.formats.messages import Tokens
from sac_analysis.logs.formats.registry import recognise
from tests.logs.formats import agent_writers as write
from tests.logs.formats.agent_writers import AGENTS
from tests.logs.formats.reading import episodes_in, file_of, found_in, steps, steps_in, steps_of
from tests.logs.formats.writers import Run, Use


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
    assert list(map(steps_of, episodes)) == truth
    for call in (call for episode in episodes for call in episode.calls):
        assert (call.result_size, call.error_text) == ((5, "broke") if call.error else (4, ""))
    for run, episode in zip(runs, episodes, strict=True):
        totals = [sum(counts) for counts in zip(*map(Tokens.of, episode.turns), strict=True)]
        assert totals == [len(run.steps) * count for count in (60, 0, 0, 40, 10)]


@pytest.mark.parametrize("name", AGENTS)
def test_a_copy_counts_once(name):
    content = AGENTS[name]([Run(0, steps("a a|b"), reward=1)])
    assert episodes_in(content, content) == episodes_in(content)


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
