"""A table's optional columns: token usage, ids, refusals, errors, results and expected tools."""

import io
import random

import numpy as np
import pandas as pd
import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.catalog.definitions import empty
from sac_analysis.logs.files.sources import uploaded
from sac_analysis.logs.files.tables import open_tables
from sac_analysis.logs.options import Options
from sac_analysis.logs.read import read
from sac_analysis.logs.summary import summarize
from sac_analysis.logs.tables.calls import read_traces
from tests import logs_by_hand as by_hand

COUNTS = ["input", "cache_write_5m", "cache_write_1h", "cache_read", "output"]


def contents(text, **options):
    content = text.encode() if isinstance(text, str) else text
    (table,) = open_tables(uploaded("calls", content))
    return read_traces(table, Options(**options), empty())


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input_tokens": 900, "cache_read_tokens": 600, "output_tokens": 7}, [900, 0, 0, 600, 7]),
        ({"prompt_tokens": 900, "cached_tokens": 600, "completion_tokens": 7}, [300, 0, 0, 600, 7]),
        ({"Input Tokens": 900, "cached_input_tokens": 600}, [300, 0, 0, 600, 0]),
        ({"input_tokens": 5, "cached_tokens": 600}, [5, 0, 0, 600, 0]),
        ({"input_tokens": "1,200", "output_tokens": "7.0"}, [1200, 0, 0, 0, 7]),
        (
            {
                "usage.input_tokens": 900,
                "usage.cache_creation_input_tokens": 50,
                "usage.cache_creation.ephemeral_1h_input_tokens": 20,
                "usage.cache_read_input_tokens": 600,
            },
            [900, 30, 20, 600, 0],
        ),
        (
            {"promptTokenCount": 900, "cachedContentTokenCount": 600}
            | {"candidatesTokenCount": 7, "thoughtsTokenCount": 40},
            [300, 0, 0, 600, 47],
        ),
    ],
)
def test_each_providers_counts_become_disjoint(usage, expected):
    found = contents(pd.DataFrame([{"episode_id": "a", "tool": "x"} | usage]).to_csv(index=False))
    assert found.turns[COUNTS].to_numpy().tolist() == [expected]
    assert found.labels.columns.empty


def test_the_user_can_say_that_the_input_includes_the_cache():
    text = "episode_id,tool,input_tokens,cache_read_tokens\na,x,900,600\n"
    assert contents(text, columns={"prompt_tokens": "input_tokens"}).turns["input"][0] == 300


@pytest.mark.parametrize("cell", ["-1", "many", "1e300"])
def test_what_is_no_count_is_refused(cell):
    with pytest.raises(SacError, match=f"row 2: `output_tokens` holds `{cell}`"):
        contents(f"episode_id,tool,output_tokens\na,x,{cell}\n")


@pytest.mark.parametrize("layout", ["first row", "each row", "no steps", "episode total"])
def test_usage_adds_up_however_it_is_repeated(layout):
    chance, rows, total = random.Random(1), [], 0
    for episode in range(20):
        prompts = np.cumsum([chance.randint(1, 500) for _ in range(chance.randint(1, 4))])
        total += prompts.sum()
        for step, prompt in enumerate(prompts):
            for call in range(chance.randint(1, 3)):
                given = {"first row": "" if call else prompt, "episode total": prompts.sum()}
                rows.append((episode, step, "x", given.get(layout, prompt)))
    chance.shuffle(rows)
    frame = pd.DataFrame(rows, columns=["episode_id", "step", "tool", "input_tokens"])
    frame = frame.drop(columns=["step"] if layout == "no steps" else [])
    assert contents(frame.to_csv(index=False)).turns["input"].sum() == total


def test_a_turn_without_a_call_takes_the_next_step():
    rows = "a,9,,30,\na,1,,10,big\na,2,x,20,\na,3,y,25,small\nb,1,,5,\n"
    turns = contents("episode_id,step,tool,input_tokens,model\n" + rows).turns
    assert turns[["episode", "step", "input", "model"]].to_numpy().tolist() == [
        [0, 0, 10, "big"],
        [0, 0, 20, "big"],
        [0, 1, 25, "small"],
        [0, 2, 30, "small"],
        [1, 0, 5, ""],
    ]


def test_a_copy_of_a_call_is_skipped_and_a_reused_id_is_not():
    rows = "a,1,x,call_0\na,2,x,call_0\na,1,x,call_0\na,3,y,\na,3,y,\nb,1,x,call_0\n"
    calls = contents("episode_id,step,tool,tool_call_id\n" + rows).calls
    assert calls["id"].tolist() == ["call_0", "call_0#2", "", "", "call_0"]
    assert calls["step"].tolist() == [0, 1, 2, 2, 0]
    assert len(contents("episode_id,tool,call_id\na,x,call_0\na,x,call_0\n").calls) == 2


def test_a_flag_beside_a_message_needs_no_question_and_a_refusal_is_no_error():
    rows = "a,x,true,No such order,\na,x,false,Slow,no\na,x,true,Refused,yes\n"
    calls = contents("episode_id,tool,is_error,error_message,declined\n" + rows).calls
    np.testing.assert_array_equal(calls["error"], [1, 0, np.nan])
    assert calls["error_text"].tolist() == ["No such order", "", ""]
    assert calls["declined"].tolist() == [False, False, True]


@pytest.mark.parametrize("form", ["tidy", "untidy", "parquet", "kept"])
def test_a_result_is_measured(form):
    text = "episode_id,tool,result,args\na,x,héllo,{}\na,y,,\n"
    content = pd.read_csv(io.StringIO(text)).to_parquet() if form == "parquet" else text
    content = text + "# done\n" if form == "untidy" else content
    calls = contents(content, keep_content=form == "kept").calls
    np.testing.assert_array_equal(calls["result_size"], [5, np.nan])
    assert calls["argument_text"].tolist() == ["{}", ""]
    assert ("result_text" in calls) == (form == "kept")


def test_expected_tools_in_any_kind_of_list():
    cells = ["shop/find", "a, b", "b;c", '["a", "Web search"]', "['a']", "", "[]"]
    frame = pd.DataFrame({"episode_id": list("pqqrstu"), "tool": "x", "expected_tools": cells})
    expected = contents(frame.to_csv(index=False)).episodes["expected_tool"]
    assert expected.tolist() == ["shop/find", "a\nb\nc", "a\nWeb search", "a", "", ""]


def test_overlapping_files_give_each_call_and_turn_once():
    header = "episode_id,step,tool,call_id,input_tokens,timestamp\n"
    rows = [f"a,{n},x,toolu_01abcdefgh{n},{100 + n},2026-03-01 10:0{n}\n" for n in range(6)]
    pieces = [uploaded("log.csv", "".join([header, *own]).encode()) for own in (rows[2:], rows[:4])]
    log = read(pieces)
    assert log.calls["step"].tolist() == list(range(6))
    assert log.turns["input"].tolist() == list(range(100, 106))


def test_only_real_respellings_are_listed_as_matched():
    source = by_hand.log([["find", "shop__refund"]], ["shop/find", "shop/refund"])
    assert summarize(source).matched_names == {"shop__refund": "shop/refund"}
