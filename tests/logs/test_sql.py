"""The views, and what a query may not do."""

import json

import duckdb
import pandas as pd
import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.sql import query
from sac_analysis.logs.store.datasets import import_dataset, open_dataset

TRACES = '''episode_id,server,tool,tool_error,reward,"odd ""name""",calls
a,shop,find,0,1,x,many
a,shop,book,1,1,x,many
b,,,,0,y,none
'''


def test_files_a_dataset_and_duckdb_itself_show_the_same_views(sac_command, sac_home, write):
    path = write(TRACES)
    import_dataset(path, "log")
    sql = 'SELECT episode_id, step, server, tool, tool_error, "odd ""name""" AS odd FROM calls'
    first = {"episode_id": "a", "step": 0, "server": "shop", "tool": "find", "tool_error": False}
    rows = [
        first | {"odd": "x"},
        first | {"step": 1, "tool": "book", "tool_error": True, "odd": "x"},
    ]
    for source in (path, "log"):
        printed = sac_command("sql", source, f"{sql} ORDER BY step", "--json")[1]
        assert json.loads(printed) == {"rows": rows}
    with duckdb.connect(next(sac_home.rglob("*.duckdb")), read_only=True) as own:
        episodes = own.sql("SELECT episode_id, calls, label_calls FROM episodes ORDER BY 1")
        assert episodes.fetchall() == [("a", 2, "many"), ("b", 0, "none")]
        assert own.sql("SELECT tool_id FROM tools WHERE failed_calls").fetchall() == [
            ("shop/book",)
        ]
    assert query("log", "SELECT sum(reward) FROM episodes", where={"calls": "none"}).rows == [[0]]
    assert query("log", "SELECT sources, added FROM imports").rows == [[["traces.csv"], 2]]


def test_a_query_only_reads_this_log(write, tmp_path):
    import_dataset(path := write(TRACES), "log")
    refusals = {
        f"SELECT * FROM '{path}'": "no other file",
        f"SELECT * FROM glob('{tmp_path}/*')": "no other file",
        f"COPY calls TO '{tmp_path}/copy.csv'": "only reads",
        f"WITH a AS (COPY calls TO '{tmp_path}/copy.csv') FROM a": "only reads",
        "WITH a AS (DELETE FROM stored.calls RETURNING *) FROM a": "only reads",
        "SELECT 1; DROP VIEW calls": "only reads",
        "SELECT nothing FROM calls": "nothing.*The views are",
        "SELEC": "syntax error",
    }
    for sql, message in refusals.items():
        with pytest.raises(SacError, match=message):
            query("log", sql)
    with pytest.raises(SacError, match="too long"):
        query("log", "SELECT sum(hash(range)) FROM range(100000000000)", seconds=0.05)


def test_a_view_in_someone_elses_dataset_reaches_no_file(write, sac_home):
    import_dataset(path := write(TRACES), "log")
    with duckdb.connect(next(sac_home.rglob("*.duckdb"))) as own:
        own.execute("DROP TABLE stored.mentioned")
        own.execute(f"CREATE VIEW stored.mentioned AS SELECT tool AS name FROM read_csv('{path}')")
    with pytest.raises(SacError, match="cannot be opened"):
        open_dataset("log")


def test_any_value_can_be_printed_as_json():
    sql = "SELECT 1.5 a, 'nan'::DOUBLE a, DATE '2026-01-02' AS day, [1] AS list FROM range(3)"
    answer = query(pd.DataFrame({"episode_id": [1], "tool": "x"}), sql, most_rows=1)
    assert answer.to_dict()["rows"] == [{"a": 1.5, "a_": None, "day": "2026-01-02", "list": [1]}]
    assert answer.is_cut
