"""A stdio MCP server that lists the tools in a JSON file. A tool named ``cancel`` fails.

It uses no SDK, so that it is ready before a client sends its first request.
"""

import json
import sys
from pathlib import Path


def result(method, params, tools, name):
    if method == "initialize":
        about = {"name": name, "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": tools}
    if method == "tools/call":
        failed = params["name"] == "cancel"
        text = "Error: order 17 has shipped." if failed else "Order 17: two lamps."
        return {"content": [{"type": "text", "text": text}], "isError": failed}
    return {} if method == "ping" else None


if __name__ == "__main__":
    file = Path(sys.argv[1])
    listed = json.loads(file.read_text())
    for message in map(json.loads, sys.stdin):
        if "id" in message and "method" in message:
            found = result(message["method"], message.get("params"), listed, file.stem)
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            reply = unknown if found is None else {"result": found}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
