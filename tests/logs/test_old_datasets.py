"""A generated dataset of each format version opens, whole."""

import gzip
from pathlib import Path

import pytest

import sac_analysis as sac
from sac_analysis.logs.sql import query
from sac_analysis.logs.store.datasets import import_dataset, results_folder
from tests.logs.sessions import mixed_source


def install(sac_home, fixture):
    (folder := sac_home / "datasets" / "first").mkdir(parents=True)
    packed = Path(__file__).with_name(f"{fixture}.duckdb.gz").read_bytes()
    (folder / "00000001-5ac2499ad4e6.duckdb").write_bytes(gzip.decompress(packed))
    return folder


def test_importing_a_version_1_datasets_source_again_fills_it_in(sac_home, tmp_path):
    folder = install(sac_home, "version_1_logs")
    old, source = sac.read("first"), mixed_source(tmp_path / "moved")
    assert not any(b"hunter2" in path.read_bytes() for path in folder.iterdir())
    assert import_dataset(source, "first").added == 0
    filled, fresh = sac.read("first"), sac.read(source)
    assert (len(old.turns), len(old.calls)) == (0, len(fresh.calls) - 1)
    assert filled.fingerprint == fresh.fingerprint
    assert not import_dataset(source, "first").changed


@pytest.mark.parametrize("writable", [True, False])
def test_version_1(sac_home, monkeypatch, writable):
    folder = install(sac_home, "version_1")

    def refuse(*_, **__):
        raise PermissionError(13, "Read-only file system")

    if not writable:  # Permissions would not stop a test that runs as root.
        monkeypatch.setattr(Path, "mkdir", refuse)
    assert query("first", "SELECT count(*) FROM calls").rows == [[3]]
    assert results_folder("first").exists() == writable
    assert (folder / "00000001-5ac2499ad4e6.duckdb").exists() != writable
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
        "declined": [False, False, False],
    }
    episodes = log.episodes
    assert episodes["task_id"].tolist() == ["t1", "t2", "t3"]
    assert episodes["task_text"].tolist() == ["Generated request", "Another", ""]
    assert episodes["reward"].fillna(-1).tolist() == [1, 0, -1]
    assert episodes["time"].dt.day.tolist() == [1, 2, 3]
    assert log.labels["variant"].tolist() == ["x", "y", "y"]
    assert log.numbers["x_0"].tolist() == [0.5, 1.5, 2.5]
    assert log.offers[episodes["offer"].to_numpy()].sum(axis=1).tolist() == [2, 1, 1]
