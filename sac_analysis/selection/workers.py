"""Runs ``job(0)``, ``job(1)``… on every core of this machine.

Small fits spend much of their time in the interpreter, so threads only slow each other down, and a
pool of processes takes longer to start than most jobs take. So the caller starts at once, and
worker processes join in when they are ready, and stay for the next job. A job that holds too much
data to send spends its time in NumPy, and gets threads.
"""

from __future__ import annotations

import io
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import cloudpickle
from joblib import cpu_count
from threadpoolctl import threadpool_limits

Job = Callable[[int], Any]
WORTH_SHARING, WORTH_STARTING = 0.05, 1.0  # seconds of work left, for each further core
BYTES_A_SECOND, MOST_BYTES = 50e6, 200e6  # of a job that is sent to a process

_idle: SimpleQueue[_Process] = SimpleQueue()
_processes: list[_Process] = []
_guard = threading.Lock()


def run_all(job: Job, n: int, finished: Callable[[int], None]) -> list[Any]:
    """The n results in order. ``finished`` hears how many are done, and may raise to stop."""
    batch = _Batch(job, n)
    with threadpool_limits(1, "blas"):
        try:
            while len(batch.results) < n:
                start, first = time.perf_counter(), not batch.results
                if not batch.take_one(job):
                    batch.news.get()
                elif first:
                    _call_for_help(batch, (time.perf_counter() - start) * (n - 1))
                finished(len(batch.results))
        finally:
            batch.waiting.clear()
    return [batch.results[index] for index in range(n)]


class _Batch:
    def __init__(self, job: Job, n: int) -> None:
        self.job, self.waiting = job, deque(range(n))
        self.results: dict[int, Any] = {}
        self.news: SimpleQueue[None] = SimpleQueue()

    def take_one(self, run: Job) -> bool:
        try:
            index = self.waiting.popleft()
        except IndexError:
            return False
        try:
            self.results[index] = run(index)
        except Exception:
            # The caller runs it again: that mends a lost process, and raises a real error there.
            self.waiting.appendleft(index)
            raise
        finally:
            self.news.put(None)
        return True

    def help_in_thread(self) -> None:
        with suppress(Exception):
            while self.take_one(self.job):
                pass

    def help_in_process(self, packed: bytes) -> None:
        process = _idle.get()
        try:
            if self.waiting:
                process.load(packed)
                while self.take_one(process.ask):
                    pass
        except (OSError, EOFError, pickle.UnpicklingError):
            process.restart()
        finally:
            _idle.put(process)


def _call_for_help(batch: _Batch, seconds: float) -> None:
    spare = min(cpu_count() - 1, len(batch.waiting) - 1, int(seconds / WORTH_SHARING))
    wanted = min(spare, max(int(seconds / WORTH_STARTING), len(_processes)))
    if wanted < 1:
        return
    packed = _packed(batch.job, min(seconds * BYTES_A_SECOND, MOST_BYTES))
    with _guard:
        while packed and len(_processes) < wanted:
            _processes.append(_Process())
            _idle.put(_processes[-1])
    target, arguments = (batch.help_in_process, (packed,)) if packed else (batch.help_in_thread, ())
    for _ in range(wanted if packed else spare):
        threading.Thread(target=target, args=arguments, daemon=True).start()


def _packed(job: Job, most_bytes: float) -> bytes | None:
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


class _Process:
    """A Python that runs `serve`. It ends when its pipe closes, so it never outlives this one."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def load(self, packed: bytes) -> None:
        if fresh := self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self.ask(packed)
        if fresh:  # it loads its kernels on an item that nobody is waiting for
            self.ask(0)

    def ask(self, message: bytes | int) -> Any:
        assert self._child and self._child.stdin and self._child.stdout
        pickle.dump(message, self._child.stdin)
        self._child.stdin.flush()
        return pickle.load(self._child.stdout)

    def restart(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
        self._child = None


def serve() -> None:
    """Answer each message on standard input: a job to hold, or the index of an item to run."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        message, result = pickle.load(sys.stdin.buffer), None
        if isinstance(message, bytes):
            job = pickle.loads(message)
            threadpool_limits(1, "blas")
        else:
            result = job(message)
        cloudpickle.dump(result, answers)
        answers.flush()
