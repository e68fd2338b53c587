"""Work that outlives a click or a reload, with progress and a way to stop it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, TypeVar

import streamlit as st

from sac_analysis import progress
from sac_analysis.cache import Step
from sac_analysis.errors import Cancelled
from sac_dashboard.text import markdown

Result = TypeVar("Result")
PATIENCE = 0.15  # seconds for which a page waits before it shows progress instead
POLL = 0.4


@dataclass
class _Job:
    label: str
    share: float = 0.0
    stopped: bool = False
    future: futures.Future[Any] = field(default_factory=futures.Future)

    def run(self, work: Callable[[], Any]) -> None:
        try:
            with progress.listening(self._advance):
                self.future.set_result(work())
        except Exception as error:  # raised again on the page
            self.future.set_exception(error)

    def _advance(self, label: str, done: float, total: float) -> None:
        if self.stopped:
            raise Cancelled
        self.label, self.share = label, min(max(done / total, 0), 1) if total else 0


_jobs: dict[str, _Job] = {}  # shared by all tabs


def result(step: Step[Result], label: str) -> Result | None:
    """The step's result; or None, with its progress drawn here and a rerun when it ends."""
    if step.ready:
        _jobs.pop(step.key, None)
        return step()
    return run(step.key, step, label)


def run(key: str, work: Callable[[], Result], label: str) -> Result | None:
    """`result` for any work. ``key`` names it and all its inputs. The result is given once."""
    _abandon_earlier(key, label)
    fresh = _Job(label)
    job = _jobs.setdefault(key, fresh)
    if job is fresh:
        threading.Thread(target=job.run, args=(work,), daemon=True).start()
        futures.wait([job.future], PATIENCE)
    if job.stopped and (not job.future.done() or job.future.exception()):
        st.info(f"{markdown(label)}: stopped.")
        if st.button("Start again", key=f"again_{key}"):
            _jobs.pop(key, None)
            st.rerun()
        return None
    if job.future.done():
        _jobs.pop(key, None)
        value: Result = job.future.result()
        return value
    with st.container(key=f"working_{key}"):
        _progress(key, job)
    return None


def _abandon_earlier(key: str, label: str) -> None:
    """When a setting changes, the job for the old setting stops taking time."""
    started = st.session_state.setdefault("jobs", {})
    if started.get(label, key) != key and (earlier := _jobs.pop(started[label], None)):
        earlier.stopped = True
    started[label] = key


@st.fragment(run_every=POLL)
def _progress(key: str, job: _Job) -> None:
    if job.future.done():
        st.rerun()
    bar, button = st.columns([6, 1], vertical_alignment="bottom")
    bar.progress(job.share, f"{markdown(job.label)}…")
    if button.button("Stop", key=f"stop_{key}", type="tertiary"):
        job.stopped = True
        st.rerun()
