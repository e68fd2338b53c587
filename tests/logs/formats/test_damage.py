"""Files as people save them, and broken ones: a result or our own error, never a traceback."""

import contextlib
import copy
import json
import random

import pytest

from sac_analysis import read
from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.formats.registry import recognise
from tests.logs.formats.agent_writers import AGENTS
from tests.logs.formats.reading import episodes_in, file_of, found_in, steps, steps_in
from tests.logs.formats.writers import NATIVE, Run, Use, claude_lines, lines

WRITERS = NATIVE | AGENTS
RUNS = [Run(0, steps("a b|c"), "Où\u2028?", 1.0), Run(1, steps("a"), reward=0.0)]
IN_LINES = [name for name, writer in WRITERS.items() if str(writer(RUNS)).endswith("}\n")]
JUNK = [None, True, 0, -1, 1e308, 10**400, float("nan"), "", "x", "{", "[{'", "\ud83d", "2026-"]
JUNK += [[], {}, [[]], [None], [1, 2], {"0": 1}, {"role": []}, {"type": {}}, [{"type": "tool"}]]


def records_of(name):
    content = WRITERS[name](RUNS)
    return [json.loads(line) for line in content.split("\n")[:-1]]


@pytest.mark.parametrize("name", IN_LINES)
def test_however_it_was_saved(name):
    records = records_of(name)
    plain = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    expected = episodes_in(plain)
    for content in (
        plain.encode("utf-8-sig"),
        plain.encode("utf-16"),
        "\n" + plain.replace("\n", "\r\n\r\n"),
        plain.rstrip(),
        json.dumps(records),
        json.dumps(records, indent=2),
        "\n".join(json.dumps(record, indent=2) for record in records),
        lines(record | {"note": float("nan"), "half": "\ud83d"} for record in records),
    ):
        assert episodes_in(content) == expected


@pytest.mark.parametrize("name", IN_LINES)
def test_a_cut_off_line_is_reported_and_its_tools_stay(name):
    whole = WRITERS[name](RUNS)
    for content in (whole + '{"name": "rare", "é', whole + '{"name": "rare", "é\n'):
        episodes, info = found_in(content.encode()[:-1], catalog=["rare", "idle"])
        assert episodes == episodes_in(whole)
        assert info.mentioned == {"rare"}
        assert info.notes[-1].startswith("Skipped 1 cut-off")


@pytest.mark.parametrize("name", IN_LINES)
def test_a_line_cut_inside_a_character_and_then_written_on_is_skipped(name):
    whole = WRITERS[name](RUNS)
    cut = (whole + '{"name": "rare", "é').encode()[:-1]
    episodes, info = found_in(cut + b'{"type": "next"}\n', catalog=["rare", "idle"])
    assert episodes == episodes_in(whole)
    assert info.mentioned == {"rare"}


@pytest.mark.parametrize("name", IN_LINES)
@pytest.mark.parametrize("first", ['me": "rare"}', '{"name": "rare', "Warning: rare is slow"])
def test_a_damaged_first_line_is_skipped_like_any_other(name, first):
    whole = WRITERS[name](RUNS)
    episodes, info = found_in(f"{first}\n{whole}", catalog=["rare", "idle"])
    assert episodes == episodes_in(whole)
    assert info.mentioned == {"rare"}
    assert info.notes[-1].startswith("Skipped 1 cut-off")


@pytest.mark.parametrize("name", ["otel flat", "otel jaeger", "tau-bench"])
def test_a_cut_off_document_is_refused(name):
    whole = WRITERS[name](RUNS)
    for end in (len(whole) // 2, -1):
        with pytest.raises(SacError, match=r"line \d+: not valid JSON"):
            episodes_in(whole[:end])


def test_an_array_larger_than_the_buffer():
    runs = [Run(number, [[Use("a", {"text": "x" * 9_000})]]) for number in range(70)]
    assert steps_in(WRITERS["tau-bench"](runs)) == ["a"] * 70


def test_another_encoding_is_named():
    content = json.dumps(records_of("openai-chat")[0], ensure_ascii=False).replace("\u2028", "")
    with pytest.raises(SacError, match="UTF-8"):
        episodes_in(content.encode("cp1252"))


def test_limits(monkeypatch):
    start = lines(claude_lines(RUNS[0]))
    with pytest.raises(SacError, match="levels of JSON"):
        episodes_in(start + '{"a": ' + "[" * 100_000 + "]" * 100_000 + "}\n")
    deep = json.loads("[" * (limits.NESTING - 9) + "]" * (limits.NESTING - 9))
    assert steps_in(WRITERS["anthropic"]([Run(0, [[Use("a", {"x": deep})]])])) == ["a"]
    monkeypatch.setattr(limits, "LINE_BYTES", 2**20)
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 2**20)
    with pytest.raises(SacError, match="a line longer than 1 MB"):
        episodes_in(start + json.dumps({"a": "x" * 2**21}))
    with pytest.raises(SacError, match="larger than 1 MB"):
        episodes_in({"resourceSpans": "x" * 2**21})


@pytest.mark.parametrize(
    "content",
    [
        "trace_id,span_id,tool_name,type,start_time\n1,2,a,TOOL,3\n",
        "episode_id,tool,role,content\n1,a,assistant,Hello\n",
        'episode_id,tool,step,arguments\n1,a,0,"{""jsonrpc"": ""2.0""}"\n',
        [{"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "a"}]}}],
        {"tools": [{"name": "a", "input_schema": {}}]},
        b"",
        b"\x89PNG\0\xff",
    ],
)
def test_tables_and_catalogs_are_not_claimed(content):
    assert recognise(file_of(content)) is None


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def mutated(records, chance):
    """Some values swapped for junk or for one another."""
    records = copy.deepcopy(records)
    spots = list(places(records))
    for _ in range(chance.randint(1, 4)):
        (holder, key), (other, other_key) = chance.choices(spots, k=2)
        holder[key] = copy.deepcopy(chance.choice([chance.choice(JUNK), other[other_key]]))
    return lines(records).encode()


def scrambled(content, chance):
    start, source = chance.randrange(len(content)), chance.randrange(len(content))
    patch = chance.choice([b"", chance.randbytes(3), content[source : source + 20]])
    return content[:start] + patch + content[start + chance.choice([1, 20, 10**9]) :]


@pytest.mark.parametrize("name", WRITERS)
def test_fuzzing(name):
    chance, content, n_read = random.Random(0), file_of(WRITERS[name](RUNS)).open().read(), 0
    for trial in range(40):
        swap = name in IN_LINES and trial % 4
        damaged = mutated(records_of(name), chance) if swap else scrambled(content, chance)
        with contextlib.suppress(SacError):
            calls = [call for episode in episodes_in(damaged) for call in episode.calls]
            assert all(call.name.encode() for call in calls)
            n_read += bool(calls)
            if trial == 1:
                read(file_of(damaged))
    assert n_read or name.endswith("parquet")  # which any damage spoils
