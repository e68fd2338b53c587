"""The user's client and tools, and the actions that can be written for them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

import numpy as np

from sac_analysis.clients.client import Plan, Tool
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.findings.finding import Action
from sac_analysis.logs.log import Log
from sac_analysis.words import code, listing, one_line

# No space, markup or shell syntax, nor the @path by which CLAUDE.md imports a file.
_PLAIN_NAME = re.compile(r"\w[\w./-]{0,127}", re.ASCII)


class Setup:
    """``client`` is a key of `CLIENTS`, or None. A tool is a row of ``log.tools``."""

    def __init__(self, log: Log, client: str | None) -> None:
        self.tools, self.client = log.tools, CLIENTS[client] if client else None

    def is_builtin(self, tool: int) -> bool:
        return bool(self.tools["builtin"].iloc[tool])

    def is_known(self, tool: int) -> bool:
        return bool(self.tools["known"].iloc[tool])

    def server(self, tool: int) -> str | None:
        return self.tools["server"].iloc[tool] or None

    def spoken(self, tool: int) -> str:
        """The name by which the model knows the tool."""
        return one_line(self.tools["logged_name"].iloc[tool] or self.tools["name"].iloc[tool])

    @property
    def instructions(self) -> str:
        """Where the agent's standing instructions are."""
        file = self.client.instructions if self.client else ""
        return code(file) if file else "the system prompt"

    def instruction(self, template: str, *tools: int) -> Action:
        """A line for the standing instructions; each ``{}`` takes the name of one of the tools."""
        return self._addition(self.instructions, template, tools, "Delete the line.")

    def description(self, of: Sequence[int], template: str, *tools: int) -> Action:
        """The same for these tools' descriptions, or the instructions if one is the client's."""
        if any(map(self.is_builtin, of)):
            return self.instruction(f"About {', '.join(['{}'] * len(of))}: {template}", *of, *tools)
        names = listing(self.tools["id"].take(list(of)).tolist())
        where = f"the description{'s' * (len(of) > 1)} of {names}, then rerun the tasks and compare"
        return self._addition(where, template, tools, "Delete the sentence.")

    def _addition(self, where: str, template: str, tools: Sequence[int], undo: str) -> Action:
        """An agent obeys what is pasted, so nothing of the log goes there but plain names."""
        names = [self.spoken(tool) for tool in tools]
        if all(map(_PLAIN_NAME.fullmatch, names)):
            return Action(f"Add this to {where}.", template.format(*names), undo=undo)
        gist = template.format(*map(code, names))
        return Action(f"{gist} Add that in your own words to {where}.", undo=undo)

    def hide(self, rows: Sequence[int], advice: str) -> Action:
        """The advice, with the client's own rules that hide these tools if it has such rules."""
        if not (self.client and self.client.settings and all(map(self.server, rows))):
            return Action(advice, undo="Put it back in the agent's list of tools.")
        known = self.tools[self.tools["known"]]
        known = known.assign(verdict=np.where(known.index.isin(rows), "drop", "keep"))
        columns = known[["id", "server", "name", "verdict", "logged_name"]]
        draft = self.client.write(Plan([Tool(*row) for row in columns.itertuples(index=False)]))
        undo = "Take those names out again."
        return Action(f"{advice} {self.client.where}", draft.text, self.client.language, undo)

    def remove_skills(self, plugin: str, names: Sequence[str]) -> Action:
        command = self.client.plugin_command if self.client else ""
        if not (plugin and command) or plugin.startswith("-"):
            return Action(
                "Uninstall the plugin, or move these out of their folder.",
                "\n".join(map(one_line, names)),
                undo="Put them back.",
            )
        off, on = (
            f"{command} {verb} {shlex.quote(one_line(plugin))}" for verb in ("disable", "enable")
        )
        return Action(
            "Disable the plugin, unless you use its hooks.", off, "bash", f"Run {code(on)}."
        )
