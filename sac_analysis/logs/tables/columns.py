"""Which header means what."""

import re
from collections.abc import Collection, Mapping, Sequence

from sac_analysis.errors import SacError
from sac_analysis.logs.options import Ambiguous
from sac_analysis.logs.privacy import names_a_secret
from sac_analysis.words import code, listing

# Our name -> the other names that it goes by.
OTHER_NAMES = {
    "episode_id": "episode trace_id trace session_id session conversation_id conversation run_id "
    "thread_id trajectory_id rollout_id chat_id",
    "tool": "tool_name function function_name tool_called called_tool tool_used tool_call_name",
    "server": "server_name mcp_server mcp_server_name tool_server toolkit",
    "step": "step_id step_index step_number step_idx turn turn_id turn_index turn_number",
    "reward": "success is_success successful succeeded outcome score passed pass resolved solved "
    "correct is_correct episode_reward final_reward total_reward task_success",
    "step_reward": "",
    "task_id": "problem_id question_id instance_id case_id test_case_id scenario_id",
    "task_text": "task prompt user_prompt user_request user_query user_message user_input "
    "question instruction task_description request_text",
    "tool_error": "error is_error tool_failed call_failed has_error error_message exception "
    "tool_success call_success",
    "latency_ms": "duration_ms elapsed_ms tool_latency_ms latency_s latency_seconds duration_s "
    "duration_seconds",
    "cost": "cost_usd usd_cost tool_cost call_cost",
    "timestamp": "time ts datetime date created_at start_time started_at called_at event_time",
    "arguments": "args tool_arguments tool_args tool_input function_arguments parameters params",
}
# In a catalog.
CATALOG_NAMES = {
    "tool": OTHER_NAMES["tool"] + " name tools names",
    "server": OTHER_NAMES["server"],
    "description": "tool_description desc",
    "schema": "input_schema parameters json_schema",
}

_RESULTS = "result results output outputs response responses observation content return stdout "
_RESULTS += "stderr answer completion traceback"
_ARGUMENTS = "argument arguments arg args kwargs param params parameter parameters input inputs "
_ARGUMENTS += "payload body command cmd code script sql url query request message messages call"
_SECRETS = "key keys apikey headers"
_FILLERS = {"json", "text", "str", "string", "raw", "value", "data", "preview", "summary"}
_NUMBERS = re.compile(r"(true_belief|belief|x)_(.+)", re.IGNORECASE)


def plain(header: str) -> str:
    """``Episode ID``, ``episodeId`` and ``episode_id`` all give ``episodeid``."""
    return re.sub(r"[\W_]+", "", header.casefold())


def spellings(names: Mapping[str, str]) -> dict[str, str]:
    return {plain(other): ours for ours, rest in names.items() for other in (ours, *rest.split())}


KNOWN = spellings(CATALOG_NAMES) | spellings(OTHER_NAMES)


def candidates(
    headers: Sequence[str], chosen: Mapping[str, str], names: Mapping[str, str] = OTHER_NAMES
) -> dict[str, list[int]]:
    """For each of our columns, the headers that could be it.

    The user's choice comes first, then our own name, then other names.
    """
    plains, meaning = [plain(header) for header in headers], spellings(names)
    found = {ours: positions(headers, chosen[ours]) for ours in names if ours in chosen}
    taken = {position for matches in found.values() for position in matches}
    for ours in names:
        if found.get(ours) or chosen.get(ours) == "":
            continue
        free = [i for i, text in enumerate(plains) if meaning.get(text) == ours and i not in taken]
        found[ours] = [i for i in free if plains[i] == plain(ours)] or free
    return {ours: matches for ours, matches in found.items() if matches}


def positions(headers: Sequence[str], wanted: str) -> list[int]:
    """Where a header is: as spelt, or else whatever its case and spacing."""
    exact = [i for i, header in enumerate(headers) if wanted and header == wanted]
    loose = plain(wanted)
    return exact or [i for i, header in enumerate(headers) if loose and plain(header) == loose]


def settle(
    file: str,
    headers: Sequence[str],
    chosen: Mapping[str, str],
    required: Collection[str],
    names: Mapping[str, str] = OTHER_NAMES,
) -> dict[str, int]:
    """Our name -> its column. Asks where there are two, or none for a required one."""
    found = candidates(headers, chosen, names)
    for ours in required:
        if ours not in found:
            offered = [header for header in headers if header]
            question = f"{code(file)} has no {code(ours)} column. It has {listing(offered, 12)}."
            raise Ambiguous(question, _fix(ours, "COLUMN"), "columns", offered, ours)
    for ours, matches in found.items():
        rivals = [headers[position] for position in matches]
        if len(set(rivals)) < len(rivals):
            raise twice(file, rivals[0])
        if len(rivals) > 1:
            question = f"In {code(file)}, {listing(rivals, 6)} could each be {code(ours)}."
            choices = rivals if ours in required else [*rivals, ""]
            raise Ambiguous(question, _fix(ours, rivals[0]), "columns", choices, ours)
    return {ours: matches[0] for ours, matches in found.items()}


def renamings(roles: Mapping[str, int], headers: Sequence[str]) -> list[str]:
    """A note on the headers that were taken for other names of ours."""
    renamed = [
        f"{code(headers[position])} as {code(ours)}"
        for ours, position in roles.items()
        if plain(headers[position]) != plain(ours)
    ]
    return [f"Read {', '.join(renamed)}."] if renamed else []


def is_named(header: str) -> bool:
    """A column without a name is a saved index, or is empty."""
    return bool(header) and not header.startswith(("Unnamed: ", "__index_"))


def in_seconds(header: str) -> bool:
    return _words(header)[-1:] in (["s"], ["sec"], ["secs"], ["seconds"])


def means_success(header: str) -> bool:
    return bool({"success", "successful", "succeeded", "ok", "passed"} & set(_words(header)))


def twice(file: str, header: str) -> SacError:
    return SacError(f"{code(file)} has two columns named {code(header)}. Rename or delete one.")


def check_choices(chosen: Mapping[str, str], headers: Sequence[str]) -> None:
    """Refuse a mapping from a name that is not ours, or to a header that no table has."""
    for ours, theirs in chosen.items():
        if ours not in OTHER_NAMES and ours not in CATALOG_NAMES:
            known = listing(list(OTHER_NAMES), len(OTHER_NAMES))
            raise SacError(f"{code(ours)} is not a column that SAC reads. Those are {known}.")
        if theirs and not positions(headers, theirs):
            found = listing(list(dict.fromkeys(filter(None, headers))), 12) or "none"
            raise SacError(f"No table has a column {code(theirs)}. The columns are {found}.")


def number_name(header: str) -> str | None:
    """The standard spelling of an ``x_*``, ``belief_*`` or ``true_belief_*`` header."""
    match = _NUMBERS.fullmatch(re.sub(r"\s+", "_", header))
    return f"{match[1].lower()}_{match[2]}" if match and not names_a_secret(header) else None


def private_kind(header: str) -> str | None:
    """``arguments``, ``results`` or ``secrets``, for a column whose values must not be kept."""
    words = [word for word in _words(header) if word not in _FILLERS]
    if names_a_secret(header):
        return "secrets"
    if not words:
        return None
    if {"arg", "args", "arguments", "params"} & set(words):
        return "arguments"
    kinds = {"arguments": _ARGUMENTS, "results": _RESULTS, "secrets": _SECRETS}
    return next((kind for kind, names in kinds.items() if words[-1] in names.split()), None)


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def _fix(ours: str, theirs: str) -> str:
    return f"Say which to use with {code(f'--map {ours}={theirs}')}, or rename it {code(ours)}."
