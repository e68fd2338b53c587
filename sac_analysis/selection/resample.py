"""The one way to repeat work: by task, seeded, on every core or on a Dask cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

from sac_analysis import progress
from sac_analysis.arrays import Ints
from sac_analysis.errors import SacError
from sac_analysis.words import code

Item = TypeVar("Item")
Result = TypeVar("Result")

FOLDS = 5
_on_cluster = threading.Event()
_worker = threading.local()


def each(
    work: Callable[[Item, np.random.Generator], Result],
    items: Sequence[Item],
    seed: int,
    label: str,
) -> list[Result]:
    """``work(item, rng)`` for each item, in order, with a generator of its own.

    Results do not depend on the number of workers. ``work`` runs in threads, so it gains from
    more cores only while it is in NumPy or a kernel; for a cluster it must be picklable.
    """
    seeds = np.random.SeedSequence(seed).spawn(len(items))
    if getattr(_worker, "busy", False):  # the outer loop already has every core
        return [work(item, np.random.default_rng(s)) for item, s in zip(items, seeds, strict=True)]
    jobs = (delayed(_run)(work, item, s) for item, s in zip(items, seeds, strict=True))
    results: list[Result] = []
    progress.advance(label, 0, len(items))
    backend = parallel_config(backend="dask") if _on_cluster.is_set() else nullcontext()
    with backend, threadpool_limits(1, "blas"):
        for result in Parallel(n_jobs=-1, prefer="threads", return_as="generator")(jobs):
            results.append(result)
            progress.advance(label, len(results), len(items))
    return results


def _run(
    work: Callable[[Item, np.random.Generator], Result], item: Item, seed: np.random.SeedSequence
) -> Result:
    _worker.busy = True
    try:
        with progress.listening(None):
            return work(item, np.random.default_rng(seed))
    finally:
        _worker.busy = False


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Within this, `each` runs on the Dask scheduler at ``address``, if one is given."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise SacError("A scheduler needs the Dask extra: uv sync --extra dask.") from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise SacError(f"No Dask scheduler answers at {code(address)}.") from error
    _on_cluster.set()
    try:
        yield
    finally:
        _on_cluster.clear()
        client.close()


def folds(tasks: Ints, seed: int, n: int = FOLDS) -> list[Ints]:
    """The tasks dealt into n folds, or one fold each where there are fewer."""
    shuffled = np.random.default_rng(seed).permutation(tasks)
    return [shuffled[start::n] for start in range(min(n, len(tasks)))]


def halves(tasks: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Two disjoint halves of the tasks; an odd one out is left aside."""
    shuffled, half = rng.permutation(tasks), len(tasks) // 2
    return shuffled[:half], shuffled[half : 2 * half]
