import os
import pickle
import subprocess
import sys
import time
from functools import partial
from multiprocessing import get_context

import numpy as np
import psutil
import pytest
from joblib import cpu_count

import sac_analysis as sac
from sac_analysis import progress
from sac_analysis.errors import Cancelled
from sac_analysis.report.plain import to_json
from sac_analysis.selection.resample import _Job, _pickled, cluster, each, folds, halves
from sac_analysis.simulate.example import example_files
from sac_analysis.simulate.lab.experiments import Lab
from sac_analysis.simulate.lab.recovery import Experiment
from sac_analysis.simulate.scenario import Scenario


def draw(item, rng):
    return item + rng.random()


def test_results_do_not_depend_on_the_workers():
    serial = [i + np.random.default_rng(s).random() for i, s in enumerate(seeds(7, 9))]
    assert each(draw, range(9), 7, "") == serial
    assert each(lambda *_: each(draw, range(9), 7, ""), [0, 1], 0, "") == [serial, serial]


def seeds(seed, n):
    return np.random.SeedSequence(seed).spawn(n)


def test_a_listener_can_stop_the_work():
    def stop(label, done, total):
        if done == 3:
            raise Cancelled

    with progress.listening(stop), pytest.raises(Cancelled):
        each(draw, range(1000), 0, "")


@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_other_processes_join_in_and_a_lost_one_costs_nothing(tmp_path):
    here = os.getpid()

    def work(item, rng):
        if os.getpid() != here and item:
            if (tmp_path / "helped").exists():
                (tmp_path / "lost").touch()
                os._exit(1)
            (tmp_path / "helped").touch()
        for _ in range(3000 if item == 2 and os.getpid() == here else 10):
            if not (tmp_path / "lost").exists():
                time.sleep(0.02)
        return os.getpid(), rng.random()

    results = each(work, range(12), 5, "")
    assert [x for _, x in results] == [np.random.default_rng(s).random() for s in seeds(5, 12)]
    assert sum(pid != here for pid, _ in results) >= 1
    assert (tmp_path / "lost").exists()


def test_an_error_in_any_worker_reaches_the_caller():
    def work(item, rng):
        time.sleep(0.2)
        return 1 / (item - 5)

    with pytest.raises(ZeroDivisionError):
        each(work, range(8), 0, "")


SCRIPT = """
import os, time, psutil
from sac_analysis.selection.resample import each
print("started", flush=True)
each(lambda item, rng: item or time.sleep(0.1), range(50), 0, "")  # only the first is slow
print(len(psutil.Process().children()), flush=True)
pids = set()
while not pids:
    pids = set(each(lambda *_: time.sleep(0.1) or os.getpid(), range(15), 0, "")) - {os.getpid()}
print(pids.pop(), flush=True)
time.sleep(60)
"""


@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_a_script_needs_no_main_guard_and_leaves_no_worker_when_killed(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as run:
        started, processes_for_a_short_job, worker = (run.stdout.readline() for _ in range(3))
        assert psutil.Process(int(worker)).ppid() == run.pid
        run.kill()
        assert run.stdout.read() == ""  # the pipe closes once every worker has ended
    assert (started, processes_for_a_short_job) == ("started\n", "0\n")


SLOW_TO_START = """
import os, time
from sac_analysis.selection.resample import each
here = os.getpid()
each(lambda *_: time.sleep(0.3 if os.getpid() == here else 3600), range(7), 0, "")
"""


@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_a_script_that_is_done_does_not_wait_for_a_worker_to_start():
    done = subprocess.run([sys.executable, "-c", SLOW_TO_START], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_a_child_of_multiprocessing_ends_without_waiting_for_its_worker():
    child = get_context("spawn").Process(target=exec, args=(SLOW_TO_START, {}))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


STARTED_AHEAD = """
import os, sys, time
from sac_analysis.selection.resample import each, start_workers
start_workers()
assert not {"pandas", "numba"} & set(sys.modules)
work = lambda *_: time.sleep(0.02) or (os.getpid(), "numba" in sys.modules)
here, loaded = os.getpid(), set()
while not loaded:  # Jobs this short would start no process.
    found = each(work, range(9), 0, "")
    loaded = {has_solver for pid, has_solver in found if pid != here}
assert loaded == {True}
"""


@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_workers_that_are_started_ahead_load_the_solver_and_share_short_jobs():
    subprocess.run([sys.executable, "-c", STARTED_AHEAD], check=True, timeout=120)


class Shared:
    """It gains a cached value while it is pickled, as if from another thread."""

    def __init__(self):
        self.meddler, self.base = Meddler(self), 5

    def work(self, item, _):
        return self.base + item


class Meddler:
    def __init__(self, owner):
        self.owner = owner

    def __reduce__(self):
        self.owner.cached = True
        return int, ()


def test_a_job_is_sent_although_what_it_shares_caches_a_value_meanwhile():
    assert pickle.loads(_pickled(_Job(Shared().work, [2], 0)))(0) == 7


def test_splits_are_disjoint_and_whole():
    tasks = np.arange(10, 33)
    assert sorted(np.concatenate(folds(tasks, 0))) == tasks.tolist()
    first, second = halves(tasks, np.random.default_rng(0))
    assert len(first) == len(second) == len({*first, *second}) / 2 == 11


def results_of(log):
    study = sac.Study(log)
    lab = Lab(Experiment(Scenario(20, 3, effect=0.8, calls=4)), runs=4)
    points = [(point.selected, point.statuses) for point in study.choice_path_conditions()]
    return study.stability().probability.tolist(), points, to_json(lab.need())


def test_a_cluster_gives_the_same_results_and_survives_a_lost_worker(tmp_path):
    distributed = pytest.importorskip("distributed")

    def fragile(marker, item, rng):
        if item == 5 and not marker.exists():
            marker.touch()
            os._exit(1)
        return os.getpid(), rng.random()

    for name, text in example_files(0, 200).items():
        (tmp_path / name).write_text(text)
    log = sac.read(tmp_path)
    here = results_of(log)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as local,
        cluster(local.scheduler_address),
    ):
        there = results_of(log)
        results = each(partial(fragile, tmp_path / "lost"), range(12), 3, "")
    assert there == here
    assert (tmp_path / "lost").exists()
    assert os.getpid() not in [pid for pid, _ in results]
    assert [x for _, x in results] == [np.random.default_rng(s).random() for s in seeds(3, 12)]
