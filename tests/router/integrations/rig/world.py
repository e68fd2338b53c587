"""Generated tools on four MCP servers, and generated requests with the calls that each needs."""

import random
from typing import NamedTuple

from tests.clients.real.drivers import server_entries

THINGS = {
    "shop": ["order", "invoice", "coupon"],
    "mail": ["message", "draft", "contact"],
    "calendar": ["meeting", "reminder", "room"],
    "files": ["document", "folder", "spreadsheet"],
}
VERBS = {  # as the description has it, then as people say it
    "find": ["Look up", "Show me", "Where is"],
    "create": ["Create", "Set up", "I need a new"],
    "update": ["Change", "Correct", "Edit"],
    "delete": ["Delete", "Get rid of", "Remove"],
}
OPTIONS = ["workspace", "owner", "language", "time_zone", "reason"]
# Long enough to be cached alone, as a real agent's instructions are.
INSTRUCTIONS = "You are the office assistant. " + "Be brief, and check before you act. " * 120


def _definition(verb, thing):
    about = "The {} to use. Leave it out to take the default of the signed-in account."
    options = {name: {"type": "string", "description": about.format(name)} for name in OPTIONS}
    return {
        "name": f"{verb}_{thing}",
        "description": f"{VERBS[verb][0]} one {thing}, given its number.",
        "inputSchema": {
            "type": "object",
            "properties": {"number": {"type": "integer"}, **options},
            "required": ["number"],
        },
    }


SERVERS = {
    server: [_definition(verb, thing) for thing in things for verb in VERBS]
    for server, things in THINGS.items()
}
TOOLS = {tool["name"]: tool for tools in SERVERS.values() for tool in tools}
SERVER_OF = {tool["name"]: server for server, tools in SERVERS.items() for tool in tools}


class Request(NamedTuple):
    text: str
    calls: list  # the names of the tools that it needs, in order


def request(verb, thing, wording=0, number=17):
    calls = [f"find_{thing}"] if verb in ("update", "delete") else []
    return Request(f"{VERBS[verb][wording]} {thing} {number}", [*calls, f"{verb}_{thing}"])


def conversations(count, seed=0):
    """Pairs of requests, the second for another server. Some tools are far busier than others."""
    rng = random.Random(seed)

    def on(server):
        (thing,) = rng.choices(THINGS[server], [8, 3, 1])
        (verb,) = rng.choices(list(VERBS), [5, 3, 2, 1])
        return request(verb, thing, rng.randrange(3), rng.randrange(10, 10_000))

    return [[on(server) for server in rng.sample(list(THINGS), 2)] for _ in range(count)]


def servers(folder):
    """Each server's ``command`` and ``args``, to run it over stdio."""
    return server_entries(folder, SERVERS)


# Worded so that no router could foresee their tools.
VAGUE = [
    Request("Do as we said yesterday", ["create_spreadsheet"]),
    Request("And the other thing too", ["find_contact", "delete_contact"]),
]
