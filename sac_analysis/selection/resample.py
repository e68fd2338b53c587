"""The one way to repeat work: by task, seeded, on every core or on a Dask cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import numpy as np

from sac_analysis import progress
from sac_analysis.arrays import Ints
from sac_analysis.errors import SacError
from sac_analysis.selection.workers import run_all
from sac_analysis.words import code

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

FOLDS = 5
_clusters: list[Client] = []
_worker = threading.local()


def each(
    work: Callable[[Item, np.random.Generator], Result],
    items: Sequence[Item],
    seed: int,
    label: str,
) -> list[Result]:
    """``work(item, rng)`` for each item, in order, with a generator of its own.

    Results do not depend on the number of workers. ``work`` may run in another process, and more
    than once, so it must be picklable and change nothing.
    """
    job, n = _Job(work, items, seed), len(items)
    if getattr(_worker, "busy", False):  # the outer loop already has every core
        return [job(index) for index in range(n)]
    progress.advance(label, 0, n)
    run = _run_on_cluster if _clusters else run_all
    return run(job, n, lambda done: progress.advance(label, done, n))


@dataclass(frozen=True)
class _Job:
    work: Callable[[Any, np.random.Generator], Any]
    items: Sequence[Any]
    seed: int

    def __call__(self, index: int) -> Any:
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(index,)))
        before, _worker.busy = getattr(_worker, "busy", False), True
        try:
            with progress.listening(None):
                return self.work(self.items[index], rng)
        finally:
            _worker.busy = before


def _run_on_cluster(
    job: Callable[[int], Any], n: int, finished: Callable[[int], None]
) -> list[Any]:
    """The job is sent once. The scheduler keeps it, and reruns what a lost worker had."""
    from distributed import as_completed

    client = _clusters[-1]
    shared = client.submit(cloudpickle.loads, cloudpickle.dumps(job), pure=False)
    futures = client.map(_Job.__call__, [shared] * n, range(n), pure=False)
    try:
        for done, _ in enumerate(as_completed(futures), 1):
            finished(done)
        return list(client.gather(futures))
    finally:
        client.cancel(futures)


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """Within this, `each` runs on the Dask scheduler at ``address``."""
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


def folds(tasks: Ints, seed: int, n: int = FOLDS) -> list[Ints]:
    """The tasks dealt into n folds, or one fold each where there are fewer."""
    shuffled = np.random.default_rng(seed).permutation(tasks)
    return [shuffled[start::n] for start in range(min(n, len(tasks)))]


def halves(tasks: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Two disjoint halves of the tasks; an odd one out is left aside."""
    shuffled, half = rng.permutation(tasks), len(tasks) // 2
    return shuffled[:half], shuffled[half : 2 * half]
