"""A generated dataset of each format version opens, whole."""

import gzip
from pathlib import Path

import sac_analysis as sac


def test_version_1(sac_home):
    (folder := sac_home / "datasets" / "first").mkdir(parents=True)
    packed = Path(__file__).with_name("version_1.duckdb.gz").read_bytes()
    (folder / "00000001-5ac2499ad4e6.duckdb").write_bytes(gzip.decompress(packed))
    log = sac.read("first")
    assert log.tools["id"].tolist() == ["shop/find", "shop/refund", "shop/purge", "made_up"]
    assert log.tools["description"][2] == "Generated purge."
    assert log.calls.fillna(-1).to_dict("list") == {
        "episode": [0, 0, 1],
        "step": [0, 0, 0],
        "tool": [0, 1, 3],
        "error": [0, 1, 1],
        "latency_ms": [5, 7.5, -1],
        "cost": [0.25, 0.5, -1],
    }
    episodes = log.episodes
    assert episodes["task_id"].tolist() == ["t1", "t2", "t3"]
    assert episodes["task_text"].tolist() == ["Generated request", "Another", ""]
    assert episodes["reward"].fillna(-1).tolist() == [1, 0, -1]
    assert episodes["time"].dt.day.tolist() == [1, 2, 3]
    assert log.labels["variant"].tolist() == ["x", "y", "y"]
    assert log.numbers["x_0"].tolist() == [0.5, 1.5, 2.5]
    assert log.offers[episodes["offer"].to_numpy()].sum(axis=1).tolist() == [2, 1, 1]
