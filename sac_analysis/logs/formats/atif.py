"""The Agent Trajectory Interchange Format (ATIF), with the trial results of Harbor.

A trajectory has neither task nor score. Harbor keeps those in a trial's ``result.json``, above the
``agent`` folder that holds its trajectories. The source is ``harbor/models/trajectories``.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from sac_analysis.logs.files.documents import Row, records
from sac_analysis.logs.files.json_values import (
    Json,
    at,
    mapping,
    number,
    objects,
    seconds,
    text,
    word,
)
from sac_analysis.logs.formats.messages import Request, Result, Tokens, result_text
from sac_analysis.logs.formats.reading import (
    Reading,
    cannot_show_calls,
    digest,
    is_unique,
    labels_in,
)
from sac_analysis.logs.formats.sessions import Session, Sessions
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("atif",)

_USAGE = (
    "prompt_tokens", "completion_tokens", "cached_tokens", "extra.cache_creation_input_tokens",
    "extra.cache_creation.ephemeral_1h_input_tokens",
)  # fmt: skip
_FAILED = ("extra.tool_result_is_error", "extra.is_error")  # ATIF itself has no word for it.


def identify(record: Json) -> str | None:
    is_job = "n_total_trials" in record and "stats" in record
    is_ours = _is_trajectory(record) or _is_trial(record) or is_job
    return FORMATS[0] if is_ours and not isinstance(record, Row) else None


def _is_trajectory(record: Json) -> bool:
    return word(record, "schema_version").startswith("ATIF-") and "steps" in record


def _is_trial(record: Json) -> bool:
    return {"trial_name", "task_name", "agent_info"} <= record.keys()


def without_originals(files: Mapping[str, Sequence[SourceFile]]) -> dict[str, list[SourceFile]]:
    """Harbor keeps an agent's own log beside the trajectory made from it, with the same calls."""
    paths = [PurePath(file.name) for file in files.get(FORMATS[0], ())]
    trials = {path.parent for path in paths if path.name == "result.json"}
    folders = {p.parent for p in paths if p.parent.name == "agent" and trials & {*p.parents[1:]}}
    return {
        name: [
            file
            for file in group
            if name in FORMATS or not folders or folders.isdisjoint(PurePath(file.name).parents)
        ]
        for name, group in files.items()
    }


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    runs = _Runs(reading)
    for file in sorted(files, key=lambda file: not PurePath(file.name).name.startswith("result")):
        with reading.opened(file):
            for record in records(file, reading):
                runs.add(record, PurePath(file.name))
    if not runs.sessions:
        raise cannot_show_calls(files, "there is no trajectory", "Give the trials' whole folders.")
    yield from runs.episodes()


class _Runs:
    def __init__(self, reading: Reading) -> None:
        self.sessions, self._reading = Sessions(reading), reading
        self._trials: dict[PurePath, Episode] = {}  # by folder
        self._about: dict[str, Episode] = {}  # by session
        self._offers: dict[Session, tuple[str, ...] | None] = {}
        self._links: list[tuple[Session, str | PurePath]] = []  # to an id, or to a file
        self._linkable: dict[str | PurePath, Session] = {}

    def add(self, record: Json, path: PurePath) -> None:
        if _is_trial(record):
            self._trials[path.parent] = _trial(record)
        elif _is_trajectory(record):
            above = path.parents if "agent" in path.parts else ()
            trial = next((self._trials[folder] for folder in above if folder in self._trials), None)
            name = word(record, "session_id", "trajectory_id")
            name = trial.id if trial else name if is_unique(name) else digest(record)
            session = self._linkable[path] = self.sessions[name]
            if trial:
                self._about[name] = trial
            elif is_unique(own := word(record, "trajectory_id", "session_id")):
                self._linkable[own] = session
            self._add_trajectory(record, session, path, "")

    def episodes(self) -> Iterator[Episode]:
        for session, target in self._links:
            if (linked := self._linkable.get(target)) and linked is not session:
                linked.derived = True
                linked.join(session)
        offers: dict[Session, tuple[str, ...] | None] = {}
        for session, offer in self._offers.items():
            offers[session.root()] = self._reading.offer(offers.get(session.root()), offer)
        for episode in self.sessions.episodes(FORMATS[0]):
            episode.offered = offers.get(self.sessions[episode.id].root())
            if trial := self._about.get(episode.id):
                episode.task_id, episode.scores = trial.task_id, trial.scores
                episode.time = episode.time or trial.time
                episode.labels |= trial.labels
            yield episode

    def _add_trajectory(self, record: Json, session: Session, path: PurePath, thread: str) -> None:
        agent, steps = mapping(record.get("agent")), objects(record.get("steps"))
        tools = self._reading.define(agent.get("tool_definitions"))
        self._offers[session] = self._reading.offer(self._offers.get(session), tools)
        session.labels = labels_in({"agent": agent.get("name")}) | session.labels
        # Every trajectory of a run numbers its steps from 1.
        document = digest(at(record, "trajectory_id", "session_id"), steps[:1])[:8]
        if follows := word(record, "continued_trajectory_ref"):
            self._links.append((session, path.parent / follows))
        for place, step in enumerate(steps):
            if not step.get("is_copied_context"):
                _add_step(step, f"{document}:{place}", agent, session, thread)
            for result in objects(at(step, "observation.results")):
                for link in objects(result.get("subagent_trajectory_ref")):
                    self._links.append((session, word(link, "trajectory_id", "session_id")))
                    self._links.append((session, path.parent / word(link, "trajectory_path")))
        for inner in objects(record.get("subagent_trajectories")):
            self._add_trajectory(inner, session, path, word(inner, "trajectory_id") or "sub-agent")


def _trial(result: Json) -> Episode:
    rewards = mapping(at(result, "verifier_result.rewards"))
    return Episode(
        word(result, "id", "trial_name") or digest(result),
        FORMATS[0],
        task_id=word(result, "task_name"),
        time=seconds(result.get("started_at")),
        scores={text(k): score for k, v in rewards.items() if (score := number(v)) is not None},
        labels=labels_in({"suite": result.get("source")}),
    )


def _add_step(step: Json, own: str, agent: Json, session: Session, thread: str) -> None:
    time, calls = seconds(step.get("timestamp")), objects(step.get("tool_calls"))
    session.begin(time)
    if step.get("source") == "user" and not thread:
        session.user(own, text(result_text(step.get("message"))), time)
    elif step.get("source") == "agent" and step.get("llm_call_count") != 0:
        given, output, read, write, hour = (at(step.get("metrics"), key) for key in _USAGE)
        tokens = Tokens.counted(given, output, read, write, hour, whole=True)
        model = word(step, "model_name") or word(agent, "model_name")
        session.turn(own, model, time, tokens, thread)
    for place, call in enumerate(calls):
        name = word(call, "function_name")
        builtin = agent.get("name") == "claude-code" and not name.startswith("mcp__")
        request = Request(word(call, "tool_call_id"), name, call.get("arguments"), builtin=builtin)
        session.call(request, own, time, thread, place=(session.id, place))
    only = calls[0] if len(calls) == 1 else {}
    for result in objects(at(step, "observation.results")):
        failed = at(result, *_FAILED)
        if failed is None and only:
            failed = at(step, *_FAILED)
        call_id = word(result, "source_call_id") or word(only, "tool_call_id")
        error = None if failed is None else bool(failed)
        session.result(Result(call_id, error, result.get("content")))
