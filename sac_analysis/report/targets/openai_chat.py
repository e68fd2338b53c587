"""The ``tools`` array of OpenAI's Chat Completions API."""

from sac_analysis.definitions import CHAT_LIMIT
from sac_analysis.errors import Lacks
from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.functions import array_functions
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict


def write(verdict: Verdict) -> Draft:
    functions, notes = array_functions(verdict, is_own=lambda entry: "custom" in entry)
    if len(functions) > CHAT_LIMIT:
        raise Lacks(
            f"Chat Completions takes at most {CHAT_LIMIT} tools and cannot defer, but "
            f"{len(functions):,} must stay available. Export openai-responses, which can defer; "
            "pick tools for each request with the Router; or accept losing some tasks with a hard "
            f"cut (--max-tools {CHAT_LIMIT} --hard-cut)."
        )
    tools = [function.written("openai-chat") for function in functions]
    return Draft(to_json({"tools": tools}), notes)


TARGET = Target(
    "OpenAI Chat Completions",
    "sac-openai-chat.json",
    "json",
    "Send this as `tools` in each Chat Completions request, in place of your array.",
    write,
)
