"""Result files of tau-bench (a list of runs with ``traj``) and tau2-bench (``simulations``)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from sac_analysis.logs.files.documents import records
from sac_analysis.logs.files.json_values import Json, at, number, objects, seconds, text, word
from sac_analysis.logs.formats.chat import Conversations, Exchange
from sac_analysis.logs.formats.messages import Message, read_messages
from sac_analysis.logs.formats.reading import Reading, digest
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("tau-bench",)


def identify(record: Json) -> str | None:
    is_run = "task_id" in record and isinstance(record.get("traj"), list)
    return FORMATS[0] if is_run or isinstance(record.get("simulations"), list) else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    owners: dict[str, list[int]] = defaultdict(list)
    for file in files:
        conversations = Conversations(reading)
        with reading.opened(file):
            for record in records(file, reading):
                for run in objects(record.get("simulations", [record])):
                    about = _about(run, record, file.name)
                    about.task_id = _task(run, record, owners)
                    conversations.add(Exchange(about, _messages(run), about.id))
        yield from conversations.episodes()


def _about(run: Json, record: Json, file: str) -> Episode:
    reward = number(at(run, "reward", "reward_info.reward"))
    labels = {
        "file": PurePath(file).stem,
        "model": word(record, "info.agent_info.llm"),
        "domain": word(record, "info.environment_info.domain_name"),
    }
    return Episode(
        # Two agents' runs have the same task and trial.
        f"{word(run, 'task_id')}:{word(run, 'trial')}:{digest(at(run, 'traj', 'messages'))[:8]}",
        FORMATS[0],
        time=seconds(run.get("start_time")),
        scores={} if reward is None else {"reward": reward},
        labels={key: value for key, value in labels.items() if value},
        expected_tools=_expected(run, record),
    )


def _expected(run: Json, record: Json) -> tuple[str, ...]:
    """The tools of the task's reference solution, but for those that the user is to call."""
    actions = objects(at(run, "info.task.actions")) or [
        action
        for task in objects(record.get("tasks"))
        if word(task, "id") == word(run, "task_id")
        for action in objects(at(task, "evaluation_criteria.actions"))
    ]
    names = (word(action, "name") for action in actions if action.get("requestor") != "user")
    return tuple(dict.fromkeys(filter(None, names)))


def _task(run: Json, record: Json, owners: dict[str, list[int]]) -> str:
    """Domains all number their tasks from 0, so one with another customer or domain is new."""
    task = word(run, "task_id")
    owner = word(run, "info.task.user_id") or word(record, "info.environment_info.domain_name")
    if not owner:
        return task
    if hash(owner) not in owners[task]:
        owners[task].append(hash(owner))
    order = owners[task].index(hash(owner))
    return f"{task} ({order + 1})" if order else task


def _messages(run: Json) -> list[Message]:
    """A result that starts with ``Error`` is how these environments report a failure."""
    messages = read_messages(at(run, "traj", "messages"))
    for message in messages:
        message.results = [
            result._replace(error=bool(result.error) or text(result.content).startswith("Error"))
            for result in message.results
        ]
    return messages
