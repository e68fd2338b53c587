"""Logs of requests and responses, and the dialects of messages."""

import json
from dataclasses import replace

import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.formats.messages import Tokens, read_messages, tokens_in
from tests.logs.formats.reading import episodes_in, found_in, steps, steps_in
from tests.logs.formats.writers import Run, anthropic_messages, chat_messages, response_items


def chat(number, spelt, short_ids=False):
    messages = chat_messages(Run(number, steps(spelt), f"Request {number}"))
    for message in messages if short_ids else ():
        for call in message.get("tool_calls", ()):
            call["id"] = "call_0"
    return messages


def snapshots(messages):
    return [{"messages": messages[:end]} for end in range(2, len(messages) + 1)]


@pytest.mark.parametrize("short_ids", [False, True])
def test_interleaved_snapshots_count_each_call_once(short_ids):
    logs = [snapshots(chat(number, "a|a|b", short_ids)) for number in range(2)]
    assert steps_in([line for pair in zip(*logs, strict=True) for line in pair]) == ["a|a|b"] * 2


def test_two_runs_that_went_alike_are_two_episodes():
    assert steps_in(snapshots(chat(0, "a|b", short_ids=True)) * 2) == ["a|b"] * 2
    assert steps_in([{"messages": chat(0, "a", short_ids=True)}] * 2) == ["a"] * 2


def test_a_resent_or_trimmed_request_adds_nothing():
    messages = chat(0, "a|b|c")
    first, trimmed = {"messages": messages[:6]}, {"messages": messages[:2] + messages[4:]}
    assert steps_in([first, first, trimmed]) == ["a|b|c"]


def test_a_long_id_that_is_reused_for_another_request_is_another_call():
    other = [{"role": "user", "content": "Something else"}, *chat(0, "a")[2:]]
    assert steps_in([{"messages": chat(0, "a")}, {"messages": other}]) == ["a", "a"]


def test_scored_runs_that_replay_the_same_ids_stay_apart():
    runs = [{"messages": chat(0, "a"), "reward": reward} for reward in (1, 0, 0)]
    runs.append({"messages": chat(0, "a|b"), "reward": 0})
    assert steps_in(runs) == ["a", "a", "a|b"]


def test_calls_quoted_by_the_user_or_by_a_tool_are_not_calls():
    messages = chat(0, "a")
    messages[1]["content"] = messages[3]["content"] = json.dumps([USE])
    assert steps_in([{"messages": messages}]) == ["a"]


def test_a_named_session_joins_records_that_repeat_nothing():
    records = [{"messages": chat(n, "a"), "metadata": {"session_id": "s"}} for n in range(2)]
    assert [(e.id, len(e.calls)) for e in episodes_in(records)] == [("s", 2)]


def test_responses_chain_by_their_ids():
    first, output, second, *_ = response_items(Run(0, steps("a|b")))
    chain = [
        {"request": {"input": "Hi"}, "response": {"id": "r1", "output": [first]}},
        {
            "request": {"input": [output], "previous_response_id": "r1"},
            "response": {"id": "r2", "output": [second]},
        },
    ]
    assert steps_in(chain) == ["a|b"]


def test_a_batchs_input_and_output_files_pair_up():
    *asked, said = chat(0, "a")[:3]
    given = [{"custom_id": "1", "body": {"messages": asked}}]
    returned = [{"custom_id": "1", "response": {"body": {"choices": [{"message": said}]}}}]
    for files in ([given, returned], [returned, given]):
        (episode,) = episodes_in(*files)
        assert (episode.id, episode.task_text, len(episode.calls)) == ("1", "Request 0", 1)


def test_input_and_output_pairs():
    *asked, said = chat(0, "a")[:3]
    (episode,) = episodes_in([{"input": asked, "output": said}])
    assert (episode.format, len(episode.calls)) == ("openai-chat", 1)


def test_bare_lists_of_messages():
    messages = anthropic_messages(Run(0, steps("a!|b")))
    assert steps_in(json.dumps(messages, indent=1)) == steps_in(messages) == ["a!|b"]
    assert steps_in([chat(0, "a"), chat(1, "b")]) == ["a", "b"]


def test_hosted_tools_and_their_definitions():
    output = [
        {"type": "mcp_list_tools", "server_label": "wiki", "tools": [{"name": "add"}]},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"type": "mcp_call", "id": "m", "name": "add", "server_label": "wiki", "error": "no"},
        {"type": "function_call", "call_id": "c", "name": "find", "namespace": "shop"},
        {"type": "code_interpreter_call", "id": "i", "code": "purge()"},
    ]
    inner = [{"type": "function", "name": name, "parameters": {}} for name in ("find", "purge")]
    tools = [{"type": "web_search"}, {"type": "namespace", "name": "shop", "tools": inner}]
    response = {"object": "response", "output": output, "tools": tools}
    (episode,), info = found_in(response)
    assert steps_in(response) == ["web_search wiki/add! shop/find code_interpreter"]
    assert [call.builtin for call in episode.calls] == [True, False, False, True]
    assert episode.offered == ("web_search", "shop/find", "shop/purge", "wiki/add")
    assert info.mentioned == {"shop/purge"}


def test_an_anthropic_server_tool_that_failed():
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"type": "x_error"}},
        {"type": "mcp_tool_use", "id": "m", "name": "add", "server_name": "wiki", "input": {}},
    ]
    assert steps_in({"messages": [{"role": "assistant", "content": blocks}]}) == [
        "web_search! wiki/add"
    ]


def test_a_streamed_response_keeps_its_tools_from_being_dropped():
    record = {"request": {"messages": chat(0, "a")}, "response": 'data: {"name":"b"}\n'}
    assert found_in([record], catalog=["b", "c"])[1].mentioned == {"b"}


def test_plain_chat_cannot_show_calls():
    with pytest.raises(SacError, match="cannot show which tools were called"):
        episodes_in([{"messages": chat(0, "")}])


def test_tau2_simulations_leave_out_the_users_own_calls():
    messages = [
        {"role": "user", "content": "Hi", "tool_calls": [{"id": "u", "name": "reboot"}]},
        {"role": "assistant", "tool_calls": [{"id": "c", "name": "find", "arguments": {}}]},
        {"role": "tool", "id": "c", "content": "no", "error": True},
    ]
    run = {"task_id": "7", "trial": 0, "reward_info": {"reward": 0.0}, "messages": messages}
    (episode,) = episodes_in({"simulations": [run]})
    assert (episode.task_id, episode.scores) == ("7", {"reward": 0})
    assert steps_in({"simulations": [run]}) == ["find!"]


def test_tau_domains_that_share_a_task_number_are_different_tasks():
    def result(customer):
        return [{"task_id": 0, "info": {"task": {"user_id": customer}}, "traj": chat(0, "a")}]

    episodes = episodes_in(result("mia"), result("noah"), result("mia"))
    assert [episode.task_id for episode in episodes] == ["0", "0 (2)", "0"]


WRAPPED = {"tool_uses": [{"recipient_name": "functions.a", "parameters": {}}]}
USE = {"type": "tool_use", "id": "1", "name": "a", "input": {}}


@pytest.mark.parametrize(
    "output",
    [
        {"role": "assistant", "function_call": {"name": "a", "arguments": "{}"}},
        {"tool_calls": [{"type": "custom", "custom": {"name": "a", "input": "x"}}]},
        {"tool_calls": [{"function": {"name": "multi_tool_use.parallel", "arguments": WRAPPED}}]},
        {
            "candidates": [
                {"content": {"role": "model", "parts": [{"functionCall": {"name": "a"}}]}}
            ]
        },
        {"output": {"message": {"role": "assistant", "content": [{"toolUse": {"name": "a"}}]}}},
        {"type": "ai", "content": [USE], "tool_calls": [{"id": "1", "name": "a", "args": {}}]},
        {"type": "ai", "data": {"invalid_tool_calls": [{"name": "a", "args": "{"}]}},
        [{"type": "tool-call", "toolCallId": "1", "toolName": "a", "input": {}}],
        {"type": "LLMResult", "generations": [[{"type": "x", "message": {"content": [USE]}}]]},
        [{"toolCallId": "1", "toolName": "a", "args": "{}"}],
        json.dumps(json.dumps([USE])),
        repr([{"role": "assistant", "content": None, "tool_calls": [{"name": "a"}]}]),
    ],
)
def test_each_dialect_gives_its_one_call(output):
    (message,) = read_messages(output, "assistant")
    assert [request.name for request in message.requests] == ["a"]


@pytest.mark.parametrize(
    "usage",
    [
        {
            "prompt_tokens": 90,
            "completion_tokens": 9,
            "prompt_tokens_details": {"cached_tokens": 60},
        },
        {"input_tokens": 90, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 60}},
        {"input_tokens": 90, "output_tokens": 9, "input_token_details": {"cache_read": 60}},
        {"input_tokens": 30, "output_tokens": 9, "cache_read_input_tokens": 60},
        {"inputTokens": 30, "outputTokens": 9, "cacheReadInputTokens": 60},
        {"prompt_tokens": "90", "completion_tokens": 9.0, "cache_read_input_tokens": 60},
        {"promptTokenCount": 90, "cachedContentTokenCount": 60}
        | {"candidatesTokenCount": 4, "thoughtsTokenCount": 5},
    ],
)
def test_each_dialect_gives_the_same_disjoint_counts(usage):
    assert tokens_in(usage) == Tokens(input=30, cache_read=60, output=9)


def test_a_log_of_requests_gives_each_turn_and_message_once_and_the_same_ids_in_any_part():
    messages = chat(0, "a|b")
    messages.insert(4, {"role": "user", "content": "And b."})
    log = [
        {
            "request": {"messages": messages[:end], "user": "pat"},
            "response": {"model": "m", "choices": [{"message": messages[end]}]}
            | {"usage": {"prompt_tokens": end}},
        }
        for end in (2, 5, 5, 7)
    ]
    (episode,), (part,) = episodes_in(log), episodes_in(log[2:])
    assert [(turn.step, turn.input) for turn in episode.turns] == [(0, 2), (1, 5), (2, 7)]
    assert [(message.step, message.text) for message in episode.messages] == [(1, "And b.")]
    assert [call.result_size for call in episode.calls] == [4, 4]
    assert episode.labels == {"model": "m", "user_id": "pat"}
    assert part == replace(episode, turns=episode.turns[1:])


def test_a_long_id_that_one_history_repeats_is_two_calls():
    messages = chat(0, "a")
    (episode,) = episodes_in(snapshots(messages[:4] + messages[2:]))
    assert len({call.id for call in episode.calls}) == 2


def test_a_block_of_an_unknown_dialect_is_read_or_counted():
    blocks = [{"type": "ToolInvocation", "name": "a"}, {"type": "tool_request", "which": "b"}]
    (episode,), info = found_in({"messages": [{"role": "assistant", "content": blocks}]})
    assert ([call.name for call in episode.calls], info.unreadable[0].calls) == (["a"], 1)


def test_tau_runs_have_expected_tools_and_ids_that_tell_two_agents_apart():
    actions = [{"name": "a"}, {"name": "b"}, {"name": "a"}, {"name": "c", "requestor": "user"}]
    runs = [
        [{"task_id": 0, "trial": 0, "info": {"task": {"actions": actions}}, "traj": chat(0, spelt)}]
        for spelt in "ab"
    ]
    first, second = episodes_in(*runs)
    assert (first.expected_tools, first.id != second.id) == (("a", "b"), True)
    tasks = [{"id": "7", "evaluation_criteria": {"actions": actions}}]
    tau2 = {"tasks": tasks, "simulations": [{"task_id": "7", "messages": chat(0, "a")}]}
    assert episodes_in(tau2)[0].expected_tools == ("a", "b")
