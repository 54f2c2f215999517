"""How each program is pointed at the scripted model, and started as a client and as a worker."""

import json
from collections.abc import Callable
from typing import NamedTuple

from tests.scripted_model import Call
from vendors.model import TASK

KEY = "sk-scripted-key"
_PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {}\n+{}\n*** End Patch\nEND\n"


class Program(NamedTuple):
    env: dict[str, str]  # Leads to the model.
    key: str  # The variable for a key.
    login: dict[str, object]  # Files in the home folder, and what they hold.
    shell: Callable[[str], Call]  # Its own tool for a command.
    write: Callable[[str, str], Call]  # And for a new file: its path and its one line.
    worker: dict[str, object]  # Its table in config.toml.
    add_server: list[str]  # The manual's command, up to meshd's own words.
    client: list[str]  # Does TASK.
    settings: dict[str, object] | None = None  # More files, for the client.
    first_steps: tuple[Call, ...] = ()  # What its model must do to get meshd's tools.


def claude(url):
    login = {"accessToken": KEY, "expiresAt": 2**42, "scopes": ["user:inference"]}
    return Program(
        env={"ANTHROPIC_BASE_URL": url},
        key="ANTHROPIC_API_KEY",
        login={".claude/.credentials.json": {"claudeAiOauth": login}},
        shell=lambda line: Call("Bash", command=line),
        write=lambda path, line: Call("Write", file_path=path, content=f"{line}\n"),
        worker={"command": "claude-code-acp"},
        add_server=["claude", "mcp", "add", "--scope", "user", "meshd", "--"],
        client=["claude", "-p", TASK],
        settings={".claude/settings.json": {"permissions": {"allow": ["mcp__meshd"]}}},
        first_steps=(Call("ToolSearch", query="meshd", max_results=50),),
    )


def codex(url):
    def options(*settings):
        return [word for setting in settings for word in ("-c", setting)]

    model = options(f"openai_base_url={url}/v1", "model=scripted")
    server = ("required=true", "default_tools_approval_mode=approve")
    unsandboxed = options("sandbox_mode=danger-full-access", "approval_policy=untrusted")
    of_meshd = options(*(f"mcp_servers.meshd.{setting}" for setting in server))
    return Program(
        env={},
        key="CODEX_API_KEY",
        login={".codex/auth.json": {"OPENAI_API_KEY": KEY}},
        shell=lambda line: Call("exec_command", cmd=line),
        write=lambda path, line: Call("exec_command", cmd=_PATCH.format(path, line)),
        worker={"command": "codex-acp", "args": [*model, *unsandboxed]},
        add_server=["codex", "mcp", "add", "meshd", "--"],
        client=["codex", "exec", "--skip-git-repo-check", *model, *of_meshd, TASK],
    )


def gemini(url):
    return Program(
        env={"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        key="GEMINI_API_KEY",
        login={".gemini/.env": f"GEMINI_API_KEY={KEY}\n"},
        shell=lambda line: Call("run_shell_command", command=line),
        write=lambda path, line: Call("write_file", file_path=path, content=f"{line}\n"),
        worker={"command": "gemini", "args": ["--acp", "--model", "scripted"]},
        add_server=["gemini", "mcp", "add", "--scope", "user", "--trust", "meshd"],
        client=["gemini", "--model", "scripted", "-p", TASK],
        settings={
            ".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        },
    )


def opencode(url):
    provider = {"options": {"baseURL": f"{url}/v1"}, "models": {"scripted": {"attachment": True}}}
    settings = {"model": "anthropic/scripted", "provider": {"anthropic": provider}}
    return Program(
        env={"OPENCODE_CONFIG_CONTENT": json.dumps(settings)},
        key="ANTHROPIC_API_KEY",
        login={".local/share/opencode/auth.json": {"anthropic": {"type": "api", "key": KEY}}},
        shell=lambda line: Call("bash", command=line, description="Run it"),
        write=lambda path, line: Call("write", filePath=path, content=f"{line}\n"),
        worker={"command": "opencode", "args": ["acp"]},
        add_server=["opencode", "mcp", "add", "meshd", "--"],
        client=["opencode", "run", TASK],
    )


PROGRAMS = [claude, codex, gemini, opencode]


def write_files(home, files):
    for name, content in files.items():
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
