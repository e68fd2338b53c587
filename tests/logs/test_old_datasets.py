"""A generated dataset of each format version opens, whole."""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.logs.sql import query
from sac_analysis.logs.store.datasets import import_dataset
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


def test_version_2(sac_home, tmp_path):
    install(sac_home, "version_2_logs")
    source = mixed_source(tmp_path / "moved")
    assert sac.read("first").fingerprint == sac.read(source).fingerprint
    for view in ("calls", "episodes", "tools", "turns", "messages"):
        sql = f"SELECT COLUMNS(lambda name: name NOT IN ('import', 'argument_hashes')) FROM {view}"
        assert query("first", f"{sql} ORDER BY ALL") == query(source, f"{sql} ORDER BY ALL")
    assert import_dataset(source, "first").added == 0


READER = """
import sac_analysis as sac
from sac_analysis.logs.sql import query
from sac_analysis.logs.store.datasets import datasets, import_dataset
from sac_analysis.study import dataset_study

for saved in datasets():
    print(query(saved.name, "SELECT count(*) FROM calls").rows, sac.read(saved.name).fingerprint)
dataset_study("first").verdict()
try:
    import_dataset(None, "first", catalog=["x"])
except sac.SacError as error:
    print(error)
"""


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv to make root obey modes")
def test_a_read_only_home_is_read_and_left_alone(sac_home):
    install(sac_home, "version_1")
    import_dataset(pd.DataFrame({"episode_id": [1], "tool": "x"}), "second")
    paths = sorted(sac_home.rglob("*"))
    for path in (sac_home, *paths):
        path.chmod(0o500)
    obeying = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    printed = subprocess.check_output([*obeying, sys.executable, "-c", READER], text=True)
    assert sorted(sac_home.rglob("*")) == paths
    assert "Could not write to" in printed
    for path in (sac_home, *paths):
        path.chmod(0o700)
    for name, calls in (("first", 3), ("second", 1)):
        assert f"[[{calls}]] {sac.read(name).fingerprint}" in printed


def test_version_1(sac_home):
    folder = install(sac_home, "version_1")
    (results := folder / "00000001-5ac2499ad4e6.results").mkdir()
    (results / "verdict.pickle").write_text("password=hunter2")
    assert query("first", "SELECT count(*) FROM calls").rows == [[3]]
    assert [path.name[:8] for path in folder.iterdir()] == ["00000002"]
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
