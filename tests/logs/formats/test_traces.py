"""OpenTelemetry, OpenInference, Langfuse and LangSmith."""

import json
import random
import re

import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.formats.messages import Tokens
from tests.logs.formats import writers
from tests.logs.formats.reading import episodes_in, found_in, steps, steps_in
from tests.logs.formats.writers import Run, flat_spans, langsmith_runs, observations, otlp, score

RUN = Run(0, steps("a b!|a"), reward=1.0)


def only(kinds, flat):
    return [span for span in flat if span["name"] in kinds]


def span(number, parent=None, trace="t", **attributes):
    attributes = {key.replace("__", "."): value for key, value in attributes.items()}
    times = {"start_time": 1.7e9 + number, "end_time": 1.7e9 + number + 0.5}
    ids = {"trace_id": trace, "span_id": str(number), "parent_span_id": parent}
    return ids | times | {"name": "span", "attributes": attributes}


def tool(number, name, parent=None, **more):
    return span(
        number, parent, gen_ai__operation__name="execute_tool", gen_ai__tool__name=name, **more
    )


def test_spans_shuffled_resent_and_spread_over_files():
    flat = flat_spans([RUN]) * 2
    random.Random(0).shuffle(flat)
    assert steps_in(otlp(flat[:5]), otlp(flat[5:])) == ["a b!|a"]


def test_either_kind_of_span_is_enough():
    assert steps_in(only(["llm"], flat_spans([RUN]))) == ["a b|a"]
    assert steps_in(only(["tool"], flat_spans([RUN]))) == ["a|b!|a"]


def test_protobufs_own_spelling_with_ids_that_differ_in_case():
    def wire(trace):
        name = {"key": "gen_ai.tool.name", "value": {"string_value": "a"}}
        status = {"code": "STATUS_CODE_ERROR"}
        return {"trace_id": trace, "span_id": "AQ==", "attributes": [name], "status": status}

    scopes = [{"spans": [wire("qg=="), wire("Qg==")]}]
    assert steps_in({"resource_spans": [{"scope_spans": scopes}]}) == ["a!", "a!"]


def test_a_request_that_left_no_span_is_mentioned_not_counted():
    flat = [s for s in flat_spans([RUN]) if s["attributes"].get("gen_ai.tool.name") != "b"]
    assert steps_in(flat) == ["a|a"]
    assert found_in(flat, catalog=["b", "c"])[1].mentioned == {"b"}


def test_two_layers_of_instrumentation_record_one_answer():
    flat = only(["llm"], flat_spans([RUN]))
    inner = [s | {"span_id": f"in {s['span_id']}", "parent_span_id": s["span_id"]} for s in flat]
    assert steps_in(flat + inner) == ["a b|a"]


def test_a_call_traced_by_client_and_server_but_not_a_sub_agents_own():
    server = tool(3, "find", "2", error__type="tool_error")
    assert steps_in([tool(1, "mcp__shop__find"), span(2, "1"), server]) == ["mcp__shop__find!"]
    agent = span(2, "1", gen_ai__operation__name="invoke_agent")
    assert steps_in([tool(1, "task"), agent, tool(3, "task", "2")]) == ["task|task"]
    assert steps_in([tool(1, "a"), tool(2, "(merged tools)")]) == ["a"]


@pytest.mark.parametrize("key", ["gen_ai__conversation__id", "session__id"])
def test_a_session_joins_traces_and_other_traffic_is_left_out(key):
    flat = [tool(n, name, trace=name, **{key: "s"}) for n, name in [(2, "b"), (1, "a")]]
    flat.insert(0, span(4, trace="b", **{key: "a sub-agent's"}))
    flat.append(span(3, trace="health check", http__method="GET"))
    (episode,), info = found_in(flat)
    assert (episode.id, [call.name for call in episode.calls]) == ("s", ["a", "b"])
    assert "Left out 1 trace" in info.notes[0]


def test_spans_without_content_cannot_show_calls():
    with pytest.raises(SacError, match="content capture"):
        episodes_in([span(1, gen_ai__operation__name="chat", gen_ai__request__model="m")])


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.tool.definitions": '[{"type": "function", "name": "a"}, {"name": "b"}]'},
        {"llm.request.functions.0.name": "a", "llm.request.functions.1.name": "b"},
        {f"llm.tools.{n}.tool.json_schema": json.dumps({"name": t}) for n, t in enumerate("ab")},
        {"ai.prompt.tools": ['{"name": "a"}', '{"name": "b"}']},
    ],
)
def test_offered_tools(attributes):
    said = {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.tool_calls.0.name": "a"}
    (episode,), info = found_in([span(1, gen_ai__request__model="m", **attributes, **said)])
    assert episode.offered == tuple(info.definitions) == ("a", "b")
    assert [call.name for call in episode.calls] == ["a"]


def test_a_code_agents_tools_are_mentioned():
    said = json.dumps([{"role": "assistant", "content": "<code>\nsearch('x')</code>"}])
    flat = [span(1, gen_ai__request__model="m", gen_ai__output__messages=said)]
    assert found_in(flat, catalog=["search", "other"])[1].mentioned == {"search"}


def test_scores_from_events_and_from_phoenix_annotations():
    result = {"gen_ai.evaluation.name": "right", "gen_ai.evaluation.score.label": "pass"}
    scored = tool(1, "a") | {"events": [{"name": "gen_ai.evaluation.result", "attributes": result}]}
    assert episodes_in([scored])[0].scores == {"right": 1}
    rows = [{"span_id": RUN.id, "annotation_name": "right", "result.score": 0.25, "label": "x"}]
    (episode,) = episodes_in(writers.as_csv(rows), writers.phoenix([RUN]).to_csv())
    assert episode.scores == {"right": 0.25}


def test_langfuse_traces_observations_and_scores_in_files_of_their_own():
    trace = {"id": RUN.id, "timestamp": RUN.iso(0), "bookmarked": False, "session_id": "s"}
    trace["metadata"] = {"variant": "new", "api_key": "hunter2"}
    scores = [score(RUN), score(RUN), score(RUN, id="2", value=0)]
    scores.append(score(RUN, id="3", name="tone", dataType="CATEGORICAL", stringValue="warm"))
    others = [trace | {"id": "not exported", "session_id": None}]
    (episode,) = episodes_in([trace, *others], scores, observations(RUN))
    assert (episode.id, episode.scores) == ("s", {"correct": 0.5})
    assert (episode.labels, len(episode.calls)) == ({"variant": "new"}, 3)


def test_langfuse_calls_as_plain_spans_and_in_twice_encoded_cells():
    row = {"id": "1", "traceId": "t", "type": "SPAN", "startTime": RUN.iso(0), "name": "find"}
    node = row | {"id": "2", "name": "tools", "output": {"messages": [{"type": "tool"}]}}
    assert steps_in([row | {"output": {"type": "tool", "status": "error"}}, node]) == ["find!"]
    said = [r | {"output": json.dumps(r["output"])} for r in observations(RUN) if "output" in r]
    assert steps_in(writers.as_csv(said)) == ["a b|a"]


def test_langfuse_columns_of_extracted_calls_and_definitions():
    row = {"id": "1", "trace_id": "t", "type": "GENERATION", "start_time": "2026-03-02 09:00:00.0"}
    row |= {"tool_calls": ['{"id": "c", "name": "a"}'], "tool_definitions": {"a": "{}", "b": "{}"}}
    (episode,) = episodes_in([row])
    assert (episode.calls[0].name, episode.offered) == ("a", ("a", "b"))
    assert episode.time == 1_772_442_000


def test_a_list_of_trace_ids_or_of_root_runs_is_refused():
    with pytest.raises(SacError, match="Export the observations"):
        episodes_in({"data": [{"id": "t", "timestamp": RUN.iso(0), "observations": ["1"]}]})
    with pytest.raises(SacError, match="not only the root runs"):
        episodes_in(list(langsmith_runs(RUN))[-1:])


def test_langsmith_posts_and_patches_in_either_order():
    late = ("outputs", "error", "end_time", "feedback_stats")
    runs = list(langsmith_runs(RUN))
    posts = [{key: value for key, value in run.items() if key not in late} for run in runs]
    patches = [{key: run.get(key) for key in ("id", *late)} for run in runs]
    assert steps_in(posts + patches) == steps_in(patches + posts) == ["a b!|a"]


def test_a_poorer_copy_takes_nothing_away_and_a_late_patch_counts():
    rows = [row for row in observations(RUN) if row["type"] == "GENERATION"]
    assert steps_in(rows + [row | {"output": None} for row in rows]) == ["a b|a"]
    runs = list(langsmith_runs(RUN))
    patch = {"id": runs[1]["id"], "trace_id": RUN.id, "error": "late"}
    assert steps_in([*runs, patch]) == ["a! b!|a"]


def test_an_export_that_went_through_a_spreadsheet():
    rows = [
        {re.sub("(?=[A-Z])", " ", key).title(): value for key, value in row.items()}
        | {"Type": f" {row['type'].title()} ", "Start Time": "02/03/2026 09:00"}
        for row in observations(RUN)
    ]
    assert steps_in("Export\n\n" + writers.as_csv(rows)) == ["a b!|a"]
    assert "neither ISO 8601" in found_in(writers.as_csv(rows))[1].notes[0]


def test_langsmith_trees_threads_examples_and_feedback():
    *children, root = langsmith_runs(RUN)
    children[1]["outputs"] = {"output": {"type": "tool", "status": "error"}}
    root |= {"child_runs": children, "session_id": "project", "reference_example_id": "task"}
    feedback = [{"run_id": RUN.id, "key": "liked", "score": False}]
    (episode,) = episodes_in(root, feedback)
    assert (episode.id, episode.task_id) == (RUN.id, "task")
    assert episode.scores == {"correct": 1, "liked": 0}
    assert steps_in(root) == ["a! b!|a"]
    assert episodes_in(root | {"extra": {"metadata": {"thread_id": "t"}}})[0].id == "t"


def model(number, *names, parent=None, operation="chat", **more):
    parts = [{"type": "tool_call", "id": f"{number}{name}", "name": name} for name in names]
    said = json.dumps([{"role": "assistant", "parts": parts}])
    return span(
        number, parent, gen_ai__operation__name=operation, gen_ai__output__messages=said, **more
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"mlflow.spanType": '"TOOL"', "mlflow.spanOutputs": "done"},
        {"lmnr.span.type": "TOOL", "lmnr.span.output": "done"},
        {"langfuse.observation.type": "tool", "langfuse.observation.output": "done"},
        {"acme.span.kind": "tool", "acme.tool.name": "find", "acme.tool.output": "done"},
    ],
)
def test_tool_spans_under_a_vendors_own_attributes(attributes):
    traffic = span(2, trace="other", acme__span__kind="client")
    (episode,) = episodes_in([span(1, **attributes) | {"name": "find"}, traffic])
    assert [(call.name, call.result_size) for call in episode.calls] == [("find", 4)]


def test_claude_codes_own_spans():
    def named(name, number, parent=None, **attributes):
        return span(number, parent, span__type=name, **attributes) | {"name": f"claude_code.{name}"}

    usage = {"input_tokens": 5, "cache_read_tokens": 2, "output_tokens": 1}
    flat = [named("llm_request", 0, **usage), named("tool", 5, tool_name="mcp_tool")]
    flat += [named("tool", 1, tool_name="Bash"), named("tool.execution", 2, "1", success=False)]
    flat += [named("tool", 3, tool_name="Edit")]
    flat += [named("tool.blocked_on_user", 4, "3", tool_name="Edit", decision="reject")]
    (episode,), info = found_in(flat)
    found = [(call.name, call.error, call.declined, call.builtin) for call in episode.calls]
    assert found == [("Bash", True, False, True), ("Edit", None, True, True)]
    assert (Tokens.of(episode.turns[0]), info.unreadable[0].calls) == ((5, 0, 0, 2, 1), 1)


@pytest.mark.parametrize("asked", [["find", "transfer_to_sales_desk"], ["escalate"], []])
def test_a_handoff_is_a_call_of_the_tool_that_the_model_named(asked):
    handoff = span(2, openinference__span__kind="TOOL") | {"name": "handoff to Sales desk"}
    assert steps_in([model(1, *asked), handoff]) == (asked[-1:] or ["transfer_to_sales_desk"])


def test_failures_that_only_the_mcp_span_or_the_returned_message_shows():
    wire = span(2, "1", mcp__method__name="tools/call", error__type="tool_error")
    flat = [tool(1, "shop_find", output__value="no"), wire | {"name": "MCP send tools/call find"}]
    handled = {"type": "tool", "data": {"content": "bad", "status": "error"}}
    (episode,) = episodes_in([*flat, tool(3, "add", output__value=json.dumps(handled))])
    found = [(call.name, call.error, call.error_text) for call in episode.calls]
    assert found == [("shop_find", True, "no"), ("add", True, "bad")]


def test_a_client_and_its_server_trace_calls_side_by_side():
    flat = [tool(1, "a"), tool(4, "a")]
    for number, name in ((2, "a"), (5, "a"), (7, "b")):
        flat += [span(number, traceloop__span__kind="server"), tool(number + 1, name, str(number))]
    assert steps_in(flat) == ["a|a|b"]


def test_litellms_operations_and_phoenixs_unknown_kind():
    handshake = span(2, trace="other") | {"span_kind": "UNKNOWN"}
    assert steps_in([model(1, "a", operation="acompletion"), handshake]) == ["a"]


def test_an_output_that_was_not_recorded_is_no_proof_of_no_call():
    hidden = span(2, trace="u", gen_ai__operation__name="chat", output__value="__REDACTED__")
    with pytest.raises(SacError, match="content capture"):
        episodes_in([hidden])
    hidden["attributes"]["gen_ai.response.finish_reasons"] = ["tool_calls"]
    assert found_in([model(1, "a"), hidden])[1].unreadable[0].calls == 1
    assert not found_in([hidden, tool(3, "a", trace="u")])[1].unreadable


def test_turns_count_once_and_sub_agents_and_later_messages_are_told_apart():
    usage = {"gen_ai__usage__input_tokens": 10, "gen_ai__usage__cache_read__input_tokens": 4}
    first = {"session__id": "s", "gen_ai__prompt": "Hi", "user__id": "pat"}
    flat = [model(1, "task", **first, **usage), model(2, "task", parent="1", **usage)]
    flat += [tool(3, "task"), model(4, "b", parent="3", **usage), tool(5, "b", "3")]
    flat.append(model(6, trace="u", **first | {"gen_ai__prompt": "More"}, **usage))
    (episode,) = episodes_in(flat)
    assert [(call.name, call.thread) for call in episode.calls] == [("task", ""), ("b", "3")]
    assert [(turn.step, turn.thread) for turn in episode.turns] == [(0, ""), (1, "3"), (2, "")]
    assert set(map(Tokens.of, episode.turns)) == {(6, 0, 0, 4, 0)}
    assert [(message.step, message.text) for message in episode.messages] == [(2, "More")]
    assert episode.labels["user_id"] == "pat"


def test_langfuse_titles_invokers_usage_and_scores_with_a_subject():
    def row(number, kind, name, **more):
        ids = {"id": str(number), "traceId": "t", "startTime": RUN.iso(number)}
        return ids | {"type": kind, "name": name} | more

    usage = {"input": 5, "input_cache_read": 20, "output": 2, "output_reasoning": 3, "total": 30}
    rows = [row(0, "GENERATION", "chat", usageDetails=usage), row(1, "TOOL", "Tool: Read")]
    rows.append(row(2, "TOOL", "invoker - ['a (x2)', 'b']"))
    scored = {"id": "s", "name": "qa", "dataType": "CATEGORICAL", "value": "correct"}
    (episode,) = episodes_in(rows, {"data": [scored | {"subject": {"kind": "trace", "id": "t"}}]})
    assert [call.name for call in episode.calls] == ["Read", "a", "a", "b"]
    assert (Tokens.of(episode.turns[0]), episode.scores) == ((5, 0, 0, 20, 5), {"qa": 1})


def test_langsmith_runs_from_the_query_api():
    runs = list(langsmith_runs(RUN))
    for run in runs:
        run["run_type"], run["thread_id"] = run["run_type"].upper(), "thread"
        run["parent_run_ids"] = list(filter(None, [run.pop("parent_run_id", None)]))
    runs[0] |= {"prompt_tokens": 9, "prompt_token_details": {"raw": {"cache_read": 4}}}
    (episode,) = episodes_in(runs)
    assert (steps_in(runs), episode.id) == (["a b!|a"], "thread")
    assert list(map(Tokens.of, episode.turns)) == [(5, 0, 0, 4, 0)]
