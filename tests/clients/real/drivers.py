"""How to set up each real client in a fresh home folder, and run it through `session`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import tomli_w

HERE = Path(__file__).parent
PACKAGES = HERE / "node_modules"
PORT = 8630  # in a namespace of its own, so it is always free
MODEL = f"http://127.0.0.1:{PORT}"
PROMPT = "Find order 17 and cancel it"
UNSHARE = [
    "unshare",
    "--net",
    *(["--map-root-user"] if os.name == "posix" and os.geteuid() else []),
]


def missing():
    """Why the clients cannot run here, or None."""
    if not PACKAGES.is_dir():
        return "the real clients are not installed; .ci/run shows how"
    if absent := [name for name in ("node", "unshare", "ip") if not shutil.which(name)]:
        return f"the real clients need {' and '.join(absent)} on PATH"
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        return "the real clients run only in a network namespace, and none can be made here"
    return None


def run(home, command, environment, script):
    """The requests that the model got."""
    (home / "project").mkdir(exist_ok=True)
    path = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    job = {
        "command": [str(part) for part in command],
        "environment": {"HOME": str(home), "PATH": path, **environment},
        "port": PORT,
        "script": script,
    }
    session = [*UNSHARE, sys.executable, HERE / "session.py"]
    done = subprocess.run(
        session, input=json.dumps(job), capture_output=True, text=True, cwd=home / "project"
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["status"] == 0, result["output"]
    assert len(result["requests"]) == len(script) + 1, result["output"]
    return result["requests"]


def server_entries(folder, servers):
    """An entry of an MCP configuration for each of ``servers``, a name and its tools."""
    entries = {}
    for name, tools in servers.items():
        write(listed := folder / f"{name}.json", json.dumps(tools))
        arguments = ["-S", str(HERE / "server.py"), str(listed)]
        entries[name] = {"command": sys.executable, "args": arguments}
    return entries


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def merged(entries, additions):
    return {name: entry | additions.get(name, {}) for name, entry in entries.items()}


def claude_code(home, servers, config, script):
    write(home / ".claude.json", json.dumps({"mcpServers": servers}))
    write(home / ".claude/settings.json", json.dumps(config))
    environment = {
        "ANTHROPIC_BASE_URL": MODEL,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "true",  # the default, except with another base URL
    }
    program = next(PACKAGES.glob("@anthropic-ai/claude-code-*/claude"))
    allowed = [call["name"] for call in script]
    command = [program, "-p", PROMPT, *(["--allowedTools", *allowed] if allowed else [])]
    return run(home, command, environment, script)


def codex(home, servers, config, script):
    provider = {"name": "scripted", "base_url": MODEL, "env_key": "KEY", "wire_api": "responses"}
    settings = {
        "model_provider": "scripted",
        "model_providers": {"scripted": provider},
        "analytics": {"enabled": False},
        "mcp_servers": merged(servers, config.get("mcp_servers", {})),
    }
    write(home / ".codex/config.toml", tomli_w.dumps(settings))
    command = [PACKAGES / ".bin/codex", "exec", "--skip-git-repo-check", PROMPT]
    return run(home, command, {"KEY": "dummy"}, script)


def gemini(home, servers, config, script):
    trusted = merged(servers, {name: {"trust": True} for name in servers})
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "mcpServers": merged(trusted, config.get("mcpServers", {})),
    }
    write(home / ".gemini/settings.json", json.dumps(settings))
    environment = {
        "GOOGLE_GEMINI_BASE_URL": MODEL,
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    command = [PACKAGES / ".bin/gemini", "--model", "gemini-2.5-pro", "-p", PROMPT]
    return run(home, command, environment, script)
