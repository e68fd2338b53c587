"""Input past a limit is refused, and no input ends in anything but our own error."""

import gzip
import io
import json
import random
import zipfile
from contextlib import suppress

import openpyxl
import pandas as pd
import pytest
from backports import zstd

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files.sources import uploaded
from sac_analysis.logs.read import read
from sac_analysis.report.pages.data import data_section

ONE_CALL = pd.DataFrame({"episode_id": ["a"], "tool": "x"})
TRACES = b"""episode_id,step,server,tool,reward,task_text,timestamp,x_1,arm,args,error
a,1,s,x,0.5,"Hi, there",2024-03-14 09:05,1,new,"{""n"": 1}",
a,2,s,y,0.5,,14/03/2024 09:06,1,new,,true
b,,,,pass,Bye,1710428940,2,old,,
"""
CATALOG = json.dumps({"tools": [{"name": "x", "server": "s", "inputSchema": {"a": [1]}}]}).encode()
PIECES = [b",", b'"', b"\n", b"\r", b";", b"\0", b"\xff", b"{", b"[", b"]", b"null", b"1e999"]
PIECES += [b"-", b"/", b"tool", b"\\ud800", b"9" * 30, b" ", b"mcp__", b'"tools":', "٣".encode()]


def zipped(content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("traces.csv"), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def workbook(cell="C1"):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["episode_id", "tool"])
    book.active.append(["a", "x"])
    book.active[cell] = "far"
    book.save(content)
    return content.getvalue()


def refused(source, said, **options):
    with pytest.raises(SacError, match=f"{said}.*past SAC's limit"):
        read(uploaded("traces.csv", source) if isinstance(source, bytes) else source, **options)


@pytest.mark.parametrize(
    "pack", [gzip.compress, zstd.compress, zipped, lambda text: zipped(gzip.compress(text))]
)
def test_unpacked_size(pack, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", limits.MEGABYTE)
    refused(pack(b"episode_id,tool\n" + b"a,x\n" * limits.MEGABYTE), "when unpacked")


def test_layers_of_packing():
    refused(zipped(zipped(zipped(zipped(TRACES)))), "layers")


def test_line_length(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    refused(b"episode_id,tool\na," + b"x" * 9 * limits.MEGABYTE, "a line longer")


@pytest.mark.parametrize("depth", [limits.NESTING + 1, 100_000])
def test_nesting(depth):
    text = '[{"name": "x", "parameters": ' + "[" * depth + "]" * depth + "}]"
    refused(ONE_CALL, "levels of JSON", catalog=uploaded("tools.json", text.encode()))


def test_tools_per_step():
    frame = pd.DataFrame(
        {"episode_id": "a", "step": 1, "tool": ["x"] * (limits.TOOLS_PER_STEP + 1)}
    )
    refused(frame, "calls in one step")
    assert len(read(frame[1:]).calls) == limits.TOOLS_PER_STEP


def test_context_width():
    header = ",".join(f"x_{i}" for i in range(limits.CONTEXT_WIDTH + 1))
    refused(f"episode_id,tool,{header}\n".encode(), "context columns")


def test_name_length():
    refused(ONE_CALL.assign(tool="x" * (limits.NAME_LENGTH + 1)), "characters")


def test_a_sheet_with_one_far_cell():
    refused(workbook("XFD1048576"), "cells")


def mutated(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(len(content) + 1)
        piece = chance.choice([*PIECES, b"", chance.randbytes(1)])
        content[at : at + chance.choice([0, 0, 1, len(piece), 12])] = piece
    return bytes(content)


SAMPLES = {
    "csv": ("source", lambda: TRACES),
    "gzip": ("source", lambda: gzip.compress(TRACES, mtime=0)),
    "zstd": ("source", lambda: zstd.compress(TRACES)),
    "zip": ("source", lambda: zipped(TRACES)),
    "parquet": ("source", ONE_CALL.to_parquet),
    "xlsx": ("source", workbook),
    "json catalog": ("catalog", lambda: CATALOG),
    "csv catalog": ("catalog", lambda: b'name,server,schema\nx,s,"{}"\ny,s,\n'),
    "offered": ("offered", lambda: b"arm,server,tool\nnew,s,x\nold,s,y\n"),
    "outcomes": ("outcomes", lambda: b"episode_id,reward\na,1\nb,no\n"),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_damaged_files_give_a_log_or_our_own_error(kind, rounds=8):
    role, sample = SAMPLES[kind]
    files, content = {"source": uploaded("traces.csv", TRACES)}, sample()
    assert len(read(**files | {role: uploaded("file", content)}).calls)
    for seed in range(rounds):
        with suppress(SacError):
            log = read(**files | {role: uploaded("file", mutated(content, random.Random(seed)))})
            assert log.calls["tool"].between(0, len(log.tools) - 1).all()
            assert data_section(log).answer
