"""Short ways to read content that a test has made."""

import json

from sac_analysis.logs.files.sources import uploaded
from sac_analysis.logs.formats.registry import read_episodes, recognise
from sac_analysis.logs.records import SourceInfo
from tests.logs.formats.writers import Use, lines


def file_of(content, name="log"):
    """Bytes, text, one JSON object, or records to write a line each."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content, indent=1) if isinstance(content, dict) else lines(content)
    return uploaded(name, content.encode() if isinstance(content, str) else content)


def found_in(*contents, catalog=(), dispatch=None, names=(), **options):
    files, info = {}, SourceInfo()
    for number, content in enumerate(contents):
        file = file_of(content, names[number] if names else f"log{number}")
        files.setdefault(recognise(file), []).append(file)
    return list(
        read_episodes(files, info, catalog=catalog, dispatch=dispatch or {}, **options)
    ), info


def episodes_in(*contents, **options):
    return found_in(*contents, **options)[0]


def steps_of(episode):
    """``a b!|s/c``: a and a failed b in one step, then c of server s."""
    steps = {}
    for call in episode.calls:
        name = f"{call.server}/{call.name}" if call.server else call.name
        steps.setdefault(call.step, []).append(name + "!" * bool(call.error))
    return "|".join(" ".join(steps[step]) for step in sorted(steps))


def steps_in(*contents, **options):
    return [steps_of(episode) for episode in episodes_in(*contents, **options)]


def steps(spelt):
    """The other way round, for a Run."""
    parts = (step.split() for step in spelt.split("|") if step)
    return [[Use(name.rstrip("!"), error=name.endswith("!")) for name in step] for step in parts]
