"""The user's client and tools, and the actions that can be written for them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from sac_analysis.clients.client import Plan, Tool
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.findings.finding import Action
from sac_analysis.logs.log import Log
from sac_analysis.words import code, one_line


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

    def instruction(self, sentence: str) -> Action:
        """A line for the agent's standing instructions."""
        file = self.client.instructions if self.client else ""
        where = code(file) if file else "the system prompt"
        return Action(f"Add this line to {where}.", sentence, undo="Delete the line.")

    def description(self, tool: int, sentence: str) -> Action:
        """A sentence for a tool's description, or for the instructions if that is the client's."""
        if self.is_builtin(tool):
            return self.instruction(f"About {self.spoken(tool)}: {sentence}")
        return Action(
            f"Add this to the description of {code(self.tools['id'].iloc[tool])}, then rerun the "
            "tasks and compare.",
            sentence,
            undo="Delete the sentence.",
        )

    def switch_off(self, server: str) -> Action:
        """The client's own rules that hide a server's tools."""
        if self.client is None or self.client.settings is None:
            return Action(
                f"Take {code(server)} out of the agent's list of servers.", undo="Put it back."
            )
        columns = self.tools.loc[self.tools["known"], ["id", "server", "name", "logged_name"]]
        tools = [
            Tool(tool, own, name, "drop" if own == server else "keep", logged)
            for tool, own, name, logged in columns.itertuples(index=False)
        ]
        return Action(
            f"Switch it off. {self.client.where}",
            self.client.write(Plan(tools)).text,
            self.client.language,
            "Take those names out again.",
        )

    def remove_skills(self, plugin: str, names: Sequence[str]) -> Action:
        command = self.client.plugin_command if self.client else ""
        if not (plugin and command) or plugin.startswith("-"):
            return Action(
                "Move those that you installed out of their folder.",
                "\n".join(map(one_line, names)),
                undo="Move them back.",
            )
        off, on = (f"{command} {verb} {shlex.quote(one_line(plugin))}" for verb in _SWITCH)
        return Action(
            "Disable the plugin, unless you use its hooks.", off, "bash", f"Run {code(on)}."
        )


_SWITCH = ("disable", "enable")
