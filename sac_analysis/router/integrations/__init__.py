"""A router in service: the shared core, and a file for each framework."""

_ROUTING = """\
from sac_analysis import Routing

routing = Routing("tools.router", record="sac-logs")
chat = routing.conversation(conversation_id)
"""

# How to use each integration. The Router page shows these, and docs/integrations.md has them too.
SNIPPETS = {
    "OpenAI Agents SDK": """\
from sac_analysis.router.integrations.openai_agents import SacProvider

config = RunConfig(model_provider=SacProvider(agent, "tools.router", record="sac-logs"))
result = Runner.run_sync(agent, request, run_config=config)
""",
    "LangChain": """\
from sac_analysis.router.integrations.langchain import SacMiddleware

agent = create_agent(model, tools, middleware=[SacMiddleware("tools.router", record="sac-logs")])
""",
    "FastMCP": """\
from sac_analysis.router.integrations.fastmcp import add_sac

add_sac(mcp, "tools.router", record="sac-logs")
""",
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
