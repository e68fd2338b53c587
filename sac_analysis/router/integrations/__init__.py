"""A router in service: the shared core, and a file for each framework."""

_ROUTING = """\
from sac_analysis import Routing

routing = Routing("tools.router", record="sac-logs")
chat = routing.conversation(conversation_id)
"""

# How to use each integration. The Router page shows these, and docs/integrations.md has them too.
SNIPPETS = {
    "Anthropic API": f"""{_ROUTING}reply = chat.anthropic(
    client.messages.create, model=model, max_tokens=1024, tools=tools, messages=messages
)
handlers["sac_tool_search"] = chat.search  # run it like any tool of yours
""",
    "OpenAI API": f"""{_ROUTING}\
reply = chat.openai(client.responses.create, model=model, tools=tools, input=messages)
handlers["sac_tool_search"] = chat.search  # run it like any tool of yours
""",
}
