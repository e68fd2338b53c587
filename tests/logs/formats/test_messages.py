"""Logs of requests and responses, and the dialects of messages."""

import json

import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.formats.messages import read_messages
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
