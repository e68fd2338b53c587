"""OpenTelemetry, OpenInference, Langfuse and LangSmith."""

import json
import random
import re

import pytest

from sac_analysis.errors import SacError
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
