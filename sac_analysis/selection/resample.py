"""Seeded repetition of work (folds, half-samples, simulations) on local cores or on Dask.

Every job goes through `_run` and a `concurrent.futures.Executor`. Locally that is joblib's process
pool (loky), which unlike the standard library's does not import the user's script again. A worker
takes over a second to start, so the calling thread runs items too, and a short job starts none.
"""

from __future__ import annotations

import io
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import numpy as np
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from sac_analysis import progress
from sac_analysis.arrays import Ints
from sac_analysis.errors import SacError
from sac_analysis.words import code

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

FOLDS = 5
# Seconds of remaining work that justify using one more running worker, and starting one.
SECONDS_TO_SHARE, SECONDS_TO_START = 0.05, 1.0
# A job is sent with each item. A larger one spends its time in NumPy, and runs in threads.
BYTES_PER_SECOND, MOST_BYTES = 200e6, 200e6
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


# Submits one item to an executor; and a future for each worker, done once it can take items.
_Workers = tuple[Callable[[int], Future[Any]], list[Future[Any]]]


def _run(job: _Job, cleanup: ExitStack) -> Iterator[tuple[int, Any]]:
    """Each item's index and result, as they finish. A worker holds one item at a time."""
    waiting, local = deque(range(len(job.items))), not _clusters
    finished: SimpleQueue[tuple[int, Future[Any]]] = SimpleQueue()
    if local:
        start, first = time.perf_counter(), job(waiting.popleft())
        submit, ready = _local_workers(job, time.perf_counter() - start, cleanup)
    else:
        submit, ready = _dask_workers(job, _clusters[-1], cleanup)

    def take() -> int | None:
        with suppress(IndexError):
            return waiting.popleft()
        return None

    def submit_next(_: object) -> None:
        if (index := take()) is None:
            return
        try:
            future = submit(index)
        except Exception as error:  # the executor is broken or shut down
            (future := Future()).set_exception(error)
        else:
            future.add_done_callback(submit_next)
        future.add_done_callback(lambda done: finished.put((index, done)))

    remaining = len(waiting)
    cleanup.callback(waiting.clear)
    for worker in ready:
        worker.add_done_callback(submit_next)
    if local:
        yield 0, first
    for _ in range(remaining):
        own = take() if local and finished.empty() else None
        index, future = finished.get() if own is None else (own, None)
        # Running a failed item here recovers from a lost process, and raises a real error as it is.
        if future is None or (local and future.exception()):
            yield index, job(index)
        else:
            yield index, future.result()


def _dask_workers(job: _Job, client: Client, cleanup: ExitStack) -> _Workers:
    """The job is sent once. The scheduler queues every item, and reruns a lost worker's."""
    shared = client.submit(cloudpickle.loads, cloudpickle.dumps(job), pure=False)
    cleanup.callback(client.cancel, shared)
    executor = client.get_executor(pure=False)
    return partial(executor.submit, _Job.__call__, shared), _ready_now(len(job.items))


def _local_workers(job: _Job, item_seconds: float, cleanup: ExitStack) -> _Workers:
    """As many processes or threads as the items after the first are worth."""
    left = len(job.items) - 1
    spare = min(cpu_count() - 1, left - 1, int(left * item_seconds / SECONDS_TO_SHARE))
    wanted = min(spare, max(int(left * item_seconds / SECONDS_TO_START), len(_pool.ready)))
    if wanted > 0 and (pickled := _pickled(job, min(item_seconds * BYTES_PER_SECOND, MOST_BYTES))):
        return _pool.workers(partial(_run_pickled, pickled), wanted)
    threads = ThreadPoolExecutor(max(spare, 1))
    cleanup.callback(threads.shutdown, wait=False)
    return lambda index: threads.submit(job, index), _ready_now(spare if wanted > 0 else 0)


def _ready_now(n: int) -> list[Future[Any]]:
    ready: Future[Any] = Future()
    ready.set_result(None)
    return [ready] * n


class _SharedPool:
    """One process pool for all jobs, replaced when it is too small or has lost a process."""

    def __init__(self) -> None:
        self.ready: list[Future[Any]] = []
        self._executor: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()

    def workers(self, run: Callable[[int], Any], n: int) -> _Workers:
        with self._lock:
            if self._executor is not None and n <= len(self.ready):
                with suppress(RuntimeError):
                    self._executor.submit(int)  # raises if the pool is broken
                    return partial(self._executor.submit, run), self.ready[:n]
            if self._executor is not None:
                self._executor.shutdown(wait=False)
            self._executor = executor = ProcessPoolExecutor(
                n,
                timeout=IDLE_SECONDS,
                initializer=_start_worker,
                initargs=(os.getpid(),),
                env=ONE_THREAD,
            )
            # Workers load their modules and kernels on an item that nobody is waiting for.
            self.ready = [executor.submit(run, 0) for _ in range(n)]
            return partial(executor.submit, run), self.ready


_pool = _SharedPool()
_unpickled = lru_cache(maxsize=1)(cloudpickle.loads)


def _start_worker(parent: int) -> None:
    """A worker ends silently on Ctrl-C, and soon after its parent is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent or os.name == "nt":
            time.sleep(0.5)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_pickled(pickled: bytes, index: int) -> Any:
    return _unpickled(pickled)(index)


def _pickled(job: _Job, most_bytes: float) -> bytes | None:
    """None, and without copying it all, where the job is larger than that."""

    class Bounded(io.BytesIO):
        def write(self, data: Any) -> int:
            if self.tell() + memoryview(data).nbytes > most_bytes:
                raise OverflowError
            return super().write(data)

    try:
        cloudpickle.dump(job, buffer := Bounded())
    except OverflowError:
        return None
    return buffer.getvalue()


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """Run all resampling inside this block on a Dask cluster, with the same results.

    Args:
        address: The scheduler's, such as ``tcp://host:8786``. Its workers need the same version of
            SAC, and receive the log.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise SacError("A scheduler needs the Dask extra: uv sync --extra dask.") from error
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
