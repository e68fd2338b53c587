"""Every export target, and `export`."""

from __future__ import annotations

from dataclasses import dataclass

from sac_analysis.errors import SacError
from sac_analysis.report.targets import (
    agents_sdk,
    anthropic_mcp,
    anthropic_tools,
    claude_code,
    codex,
    csv_table,
    gemini,
    json_summary,
    markdown_report,
    mcp_list,
    openai_chat,
    openai_mcp,
    openai_responses,
)
from sac_analysis.report.targets.effect import effect
from sac_analysis.report.targets.target import Target
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import code, listing

_TARGETS = {
    "csv": csv_table.TARGET,
    "json": json_summary.TARGET,
    "markdown": markdown_report.TARGET,
    "openai-chat": openai_chat.TARGET,
    "openai-responses": openai_responses.TARGET,
    "openai-mcp": openai_mcp.TARGET,
    "anthropic": anthropic_tools.TARGET,
    "anthropic-mcp": anthropic_mcp.TARGET,
    "agents-sdk": agents_sdk.TARGET,
    "claude-code": claude_code.TARGET,
    "codex": codex.TARGET,
    "gemini": gemini.TARGET,
    "mcp": mcp_list.TARGET,
}
TARGETS = {name: target.title for name, target in _TARGETS.items()}


@dataclass(frozen=True)
class Export:
    text: str
    file_name: str
    language: str
    where: str  # a sentence on where the text goes
    notes: tuple[str, ...]  # what this client will save, then what it cannot express


def target_named(name: str) -> Target:
    if name not in _TARGETS:
        raise SacError(f"{code(name)} is not a target. Choose from {listing(list(TARGETS), 99)}.")
    return _TARGETS[name]


def export(verdict: Verdict, target: str) -> Export:
    """Raises `Lacks` where the target cannot hold this verdict without losing a tool."""
    chosen = target_named(target)
    draft = chosen.write(verdict)
    first = effect(verdict, target, draft.spared) if chosen.configures else []
    notes = (*first, *draft.notes)
    text = draft.text.removesuffix("\n") + "\n"
    return Export(text, chosen.file_name, chosen.language, chosen.where, notes)
