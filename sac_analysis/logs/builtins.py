"""Clients' own tools, for a catalog that lists one which the log never calls.

A call shows by its spelling whether its tool is built in; only uncalled tools need this list.
"""

from collections.abc import Iterable

_NAMES = {
    "claude-code": """
        Agent AskUserQuestion Bash BashOutput Edit EnterPlanMode ExitPlanMode Glob Grep KillShell
        LS LSP ListMcpResourcesTool MultiEdit NotebookEdit NotebookRead Read ReadMcpResourceTool
        Skill SlashCommand Task TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate
        TodoWrite ToolSearch WebFetch WebSearch Write
    """,
    "codex": """
        apply_patch exec_command list_mcp_resource_templates list_mcp_resources read_mcp_resource
        request_user_input shell shell_command spawn_agent tool_search update_plan view_image
        web_search write_stdin
    """,
}


def builtin_ids(formats: Iterable[str]) -> list[str]:
    return [name for client in formats for name in _NAMES.get(client, "").split()]
