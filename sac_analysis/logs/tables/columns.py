"""Which header means what."""

import re
from collections.abc import Collection, Mapping, Sequence

from sac_analysis.errors import SacError
from sac_analysis.logs.options import Ambiguous
from sac_analysis.logs.privacy import names_a_secret
from sac_analysis.words import code, hint, listing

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
    "error_text tool_success call_success",
    "latency_ms": "duration_ms elapsed_ms tool_latency_ms latency_s latency_seconds duration_s "
    "duration_seconds",
    "cost": "cost_usd usd_cost tool_cost call_cost",
    "timestamp": "time ts datetime date created_at start_time started_at called_at event_time",
    "arguments": "args tool_arguments tool_args tool_input function_arguments parameters params",
}
# Of the columns below, the first name that a table has is taken without asking.
TOKEN_NAMES = {
    "input_tokens": "uncached_input_tokens input_tokens uncached_tokens tokens_in tokens_input",
    "prompt_tokens": "prompt_token_count tokens_prompt total_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens cache_creation_tokens "
    "cache_write_input_tokens cache_write cache_creation",
    "cache_write_5m_tokens": "ephemeral_5m_input_tokens cache_write_5m cache_creation_5m_tokens",
    "cache_write_1h_tokens": "ephemeral_1h_input_tokens cache_write_1h cache_creation_1h_tokens",
    "cache_read_tokens": "cache_read_input_tokens cache_read cached_tokens cached_input_tokens "
    "cached_prompt_tokens cached_content_token_count",
    "output_tokens": "completion_tokens candidates_token_count tokens_out tokens_output "
    "tokens_completion total_output_tokens",
    "thoughts_tokens": "thoughts_token_count",  # Gemini counts them apart from the output.
}
DETAIL_NAMES = TOKEN_NAMES | {
    "call_id": "tool_call_id tool_use_id function_call_id span_id observation_id",
    "declined": "is_declined user_declined denied is_denied permission_denied user_rejected",
    "error_text": "error_message error_msg exception error",
    "result": "tool_result tool_output tool_response function_output observation output",
    "result_size": "result_chars result_length result_bytes result_size_bytes "
    "tool_result_size_bytes output_chars output_length output_size response_size result_tokens",
    "expected_tool": "expected_tools gold_tool gold_tools ground_truth_tool ground_truth_tools",
}
ERROR_TEXTS = ("errortext", "errormessage", "errormsg", "exception", "error")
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


def of_calls(file: str, headers: Sequence[str], chosen: Mapping[str, str]) -> dict[str, int]:
    """`settle` for a table of calls, which may have details too."""
    errors = [headers[i] for i in candidates(headers, chosen).get("tool_error", ())]
    flags = [header for header in errors if plain(header) not in ERROR_TEXTS]
    flags = flags or [header for header in errors if plain(header) == "error"]
    if len(flags) == 1:  # Whatever stands beside it is the error's text.
        chosen = {"tool_error": flags[0], **chosen}
    roles = settle(file, headers, chosen, ["episode_id", "tool"])
    taken = {position for ours, position in roles.items() if ours != "tool_error"}
    taken.update(i for ours in DETAIL_NAMES for i in positions(headers, chosen.get(ours, "")))
    # Flattened JSON gives headers such as usage.input_tokens.
    places: dict[str, int] = {}
    for spell in (
        plain,
        lambda header: plain(header.rpartition(".")[2]) * ("token" in header.lower()),
    ):
        places = {spell(h): i for i, h in enumerate(headers) if i not in taken} | places
    for ours, others in DETAIL_NAMES.items():
        names = others.split() if ours in others.split() else [ours, *others.split()]
        found = [places[name] for name in map(plain, names) if name in places]
        if ours in chosen:
            found = positions(headers, chosen[ours])
        if found and not (ours == "error_text" and chosen.get("tool_error") == ""):
            roles[ours] = found[0]
    return roles


def renamings(roles: Mapping[str, int], headers: Sequence[str]) -> list[str]:
    """A note on the headers that were taken for other names of ours."""
    renamed = [
        f"{code(headers[position])} as {code(ours)}"
        for ours, position in roles.items()
        if plain(headers[position]) != plain(ours)
        and not (ours == "error_text" and position == roles.get("tool_error"))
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
        if ours not in OTHER_NAMES | DETAIL_NAMES | CATALOG_NAMES:
            known = listing([*OTHER_NAMES, *DETAIL_NAMES], 99)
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
    return f"Say which to use, or rename it {code(ours)}.{hint(f'--map {ours}={theirs}')}"
