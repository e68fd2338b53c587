"""Seeded repetition of work (folds, half-samples, simulations) on local cores or on Dask.

Every job goes through `_run` and a `concurrent.futures.Executor`. Locally that is joblib's process
pool (loky), which unlike the standard library's does not import the user's script again. A worker
takes over a second to start, so the calling thread runs items too, and a short job starts none.
"""

from __future__ import annotations

import gc
import io
import os
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from multiprocessing.util import Finalize
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from sac_analysis import progress
from sac_analysis.arrays import Ints
from sac_analysis.errors import SacError, needs_extra
from sac_analysis.lazy import lazy_imports
from sac_analysis.words import code

with lazy_imports(globals()):
    import cloudpickle
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    from sac_analysis.features.problems import ChoiceProblem
    from sac_analysis.solver.path import fit_path

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

FOLDS = 5
# Seconds of remaining work that justify using one more running worker, and starting one.
SECONDS_TO_SHARE, SECONDS_TO_START = 0.05, 1.0
# Of a job that is sent to a process. A larger one spends its time in NumPy, and runs in threads.
BYTES_PER_SECOND, MOST_BYTES = 200e6, 200e6
STARTED_AHEAD = 3  # processes, at most. Each takes about 200 MB.
IDLE_SECONDS = 600  # after which a worker process exits
ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

_clusters: list[Client] = []
_thread = threading.local()


def each(
    work: Callable[[Item, np.random.Generator], Result],
    items: Sequence[Item],
    seed: int,
    label: str,
) -> list[Result]:
    """A parallel map whose results do not depend on the number of workers.

    Args:
        work: Called as ``work(item, rng)``. It may run in another process, and more than once,
            so it must be picklable and have no side effects.
        items: The results come in their order.
        seed: Each item gets its own random generator, spawned from this.
        label: What progress listeners are told is running.
    """
    job, n = _Job(work, items, seed), len(items)
    if not n or getattr(_thread, "in_job", False):  # an outer `each` already uses every core
        return [job(index) for index in range(n)]
    progress.advance(label, 0, n)
    results: dict[int, Result] = {}
    with threadpool_limits(1, "blas"), ExitStack() as cleanup:
        for index, result in _run(job, cleanup):
            results[index] = result
            progress.advance(label, len(results), n)
    return [results[index] for index in range(n)]


def _load_solver(_: int, rng: np.random.Generator) -> None:
    import_module("sac_analysis.features.choice")  # whose design comes with most jobs
    fit_path(ChoiceProblem(rng.random((4, 2)), np.eye(4)), [0.01])


def start_workers(load: Callable[[int, np.random.Generator], object] = _load_solver) -> None:
    """For work that is sure to be long: start processes now, while this one reads the log.

    Args:
        load: Each process runs this as one item, for the modules and kernels that it loads.
    """
    with _processes_lock:
        while not _clusters and len(_processes) < min(cpu_count() - 1, STARTED_AHEAD):
            _processes.append(process := _Process())
            process.prepare(_Job(load, [0], 0))


def stop_workers() -> None:
    """Free their memory, when no more long work is to come."""
    with _processes_lock:
        while _processes:
            _processes.pop().stop()


@dataclass(frozen=True)
class _Job:
    work: Callable[[Any, np.random.Generator], Any]
    items: Sequence[Any]
    seed: int

    def __call__(self, index: int) -> Any:
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(index,)))
        before, _thread.in_job = getattr(_thread, "in_job", False), True
        try:
            with progress.listening(None):
                return self.work(self.items[index], rng)
        finally:
            _thread.in_job = before


class _Worker(NamedTuple):
    submit: Callable[[int], Future[Any]]  # one item
    ready: Future[Any]  # done once it can take items


def _run(job: _Job, cleanup: ExitStack) -> Iterator[tuple[int, Any]]:
    """Each item's index and result, as they finish. A worker holds one item at a time."""
    waiting, local = deque(range(len(job.items))), not _clusters
    finished: SimpleQueue[tuple[int, Future[Any]]] = SimpleQueue()
    if local:
        first, item_seconds = _first_items(job, waiting)
        workers = _local_workers(job, len(waiting), item_seconds, cleanup)
    else:
        first, workers = {}, _dask_workers(job, _clusters[-1], cleanup)

    def take() -> int | None:
        with suppress(IndexError):
            return waiting.popleft()
        return None

    def submit_next(worker: _Worker, last: Future[Any]) -> None:
        if last.cancelled() or last.exception() or (index := take()) is None:
            return
        try:
            future = worker.submit(index)
        except Exception as error:  # the executor is broken or shut down
            (future := Future()).set_exception(error)
        future.add_done_callback(partial(submit_next, worker))
        future.add_done_callback(lambda done: finished.put((index, done)))

    remaining = len(waiting)
    cleanup.callback(waiting.clear)
    for worker in workers:
        worker.ready.add_done_callback(partial(submit_next, worker))
    yield from first.items()
    for _ in range(remaining):
        own = take() if local and finished.empty() else None
        index, future = finished.get() if own is None else (own, None)
        # Running a failed item here recovers from a lost process, and raises a real error as it is.
        if future is None or (local and future.exception()):
            yield index, job(index)
        else:
            yield index, future.result()


def _first_items(job: _Job, waiting: deque[int]) -> tuple[dict[int, Any], float]:
    """The results of one or two items that are run here, and the seconds that the last took.

    The first may spend its time loading modules and kernels, so unless it was slow, it alone is no
    reason to start a process.
    """
    results = {}
    while True:
        index, start = waiting.popleft(), time.perf_counter()
        results[index] = job(index)
        seconds = time.perf_counter() - start
        if index or _processes or seconds > SECONDS_TO_START or not waiting:
            return results, seconds


def _dask_workers(job: _Job, client: Client, cleanup: ExitStack) -> list[_Worker]:
    """The job is sent once. The scheduler queues every item, and reruns a lost worker's."""
    shared = client.submit(cloudpickle.loads, _pickled(job), pure=False)
    cleanup.callback(client.cancel, shared)
    executor = client.get_executor(pure=False)
    return _ready_now(partial(executor.submit, _Job.__call__, shared), len(job.items))


def _local_workers(job: _Job, left: int, item_seconds: float, cleanup: ExitStack) -> list[_Worker]:
    """As many processes or threads as the items that are ``left`` are worth."""
    seconds = left * item_seconds
    wanted = max(int(seconds / SECONDS_TO_START), len(_processes))
    spare = wanted and min(cpu_count() - 1, left - 1, int(seconds / SECONDS_TO_SHARE))
    if (wanted := min(wanted, spare)) < 1:
        return []
    if pickled := _pickled(job, min(seconds * BYTES_PER_SECOND, MOST_BYTES)):
        with _processes_lock:
            _processes.extend(_Process() for _ in range(wanted - len(_processes)))
            return [process.worker(pickled, cleanup) for process in _processes[:wanted]]
    threads = ThreadPoolExecutor(spare)
    cleanup.callback(threads.shutdown, wait=False)
    return _ready_now(lambda index: threads.submit(job, index), spare)


def _ready_now(submit: Callable[[int], Future[Any]], n: int) -> list[_Worker]:
    ready: Future[Any] = Future()
    ready.set_result(None)
    return [_Worker(submit, ready)] * n


class _Process:
    """A worker process that stays for later jobs. As a pool of one, it can be sent a job once."""

    def __init__(self) -> None:
        self._start()

    def worker(self, pickled: bytes, cleanup: ExitStack) -> _Worker:
        """It holds the job until ``cleanup``."""
        key = uuid.uuid4()
        try:
            ready = self._executor.submit(_hold, key, pickled)
        except RuntimeError:  # the process was lost
            self._start()
            ready = self._executor.submit(_hold, key, pickled)
        cleanup.callback(self._release, key)
        return _Worker(partial(self._executor.submit, _run_held, key), ready)

    def prepare(self, job: _Job) -> None:
        """Run a job's first item, only for what that loads."""
        self._executor.submit(job, 0)

    def stop(self) -> None:
        self._executor.shutdown(wait=False)

    def _release(self, key: uuid.UUID) -> None:
        with suppress(RuntimeError):
            self._executor.submit(_forget, key)

    def _start(self) -> None:
        lifeline, held_end = Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(
            1,
            timeout=IDLE_SECONDS,
            initializer=_start_worker,
            initargs=(lifeline, gc.get_threshold()),
            env=ONE_THREAD,
        )
        self._executor.submit(int)
        # At exit loky waits for its workers, even one that is still starting. Only this hook, added
        # after loky's own at the first submit, runs before that; `atexit` is too late.
        threading._register_atexit(held_end.close)  # type: ignore[attr-defined]
        # A child of `multiprocessing` waits for its own children earlier still.
        Finalize(None, held_end.close, exitpriority=100)


_processes: list[_Process] = []
_processes_lock = threading.Lock()
_held: dict[uuid.UUID, _Job] = {}  # in a worker process


def _start_worker(lifeline: Connection, thresholds: tuple[int, ...]) -> None:
    """A worker ends silently on Ctrl-C, and when its parent closes the pipe or is killed."""

    def exit_with_parent() -> None:
        with suppress(OSError):
            lifeline.poll(None)
        os._exit(0)

    gc.set_threshold(*thresholds)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _hold(key: uuid.UUID, pickled: bytes) -> None:
    _held[key] = cloudpickle.loads(pickled)
    if not hasattr(_thread, "in_job"):  # a new process loads its kernels while nobody waits for it
        _held[key](0)


def _run_held(key: uuid.UUID, index: int) -> Any:
    return _held[key](index)


def _forget(key: uuid.UUID) -> None:
    _held.pop(key, None)


def _pickled(job: _Job, most_bytes: float = np.inf) -> bytes | None:
    """None, and without copying it all, where the job is larger than that."""

    class Bounded(io.BytesIO):
        def write(self, data: Any) -> int:
            if self.tell() + memoryview(data).nbytes > most_bytes:
                raise OverflowError
            return super().write(data)

    while True:
        try:
            cloudpickle.dump(job, buffer := Bounded())
            return buffer.getvalue()
        except OverflowError:
            return None
        except RuntimeError as error:
            # Another thread cached a value on an object that the job shares. Each does that once.
            if "changed size during iteration" not in str(error):
                raise


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """Run all resampling inside this block on a Dask cluster, with the same results.

    Args:
        address: The scheduler's, such as ``tcp://host:8786``. Its workers need the same version of
            SAC, and receive the log.
    """
    with needs_extra("dask"):
        from distributed import Client
    try:
        _clusters.append(Client(address, timeout=10))
    except (OSError, ValueError) as error:
        raise SacError(f"No Dask scheduler answers at {code(address)}.") from error
    try:
        yield
    finally:
        _clusters.pop().close()


def folds(groups: Ints, seed: int, n: int = FOLDS) -> list[Ints]:
    """A random partition of the groups into n folds, or one fold each where there are fewer."""
    shuffled = np.random.default_rng(seed).permutation(groups)
    return [shuffled[start::n] for start in range(min(n, len(groups)))]


def halves(groups: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Two disjoint random halves of the groups; with an odd number, one is left out."""
    shuffled, half = rng.permutation(groups), len(groups) // 2
    return shuffled[:half], shuffled[half : 2 * half]
