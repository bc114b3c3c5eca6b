"""Configures each real agent harness in an empty home directory, and runs it with access to the mocks only."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from scripted_model import PORT
from support import NODE_MODULES, TEST_DIRECTORY

NODE_BIN_DIRECTORY = NODE_MODULES / ".bin"
MODEL_URL = f"http://127.0.0.1:{PORT}"
# The user-level settings files, which apply in every directory.
HOOK_FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini-cli": ".gemini/settings.json",
}


@dataclass
class HarnessConfig:
    server: dict
    settings: dict = field(default_factory=dict)
    tool_timeout_seconds: int = 60
    allow_tools: bool = True  # whether the user has approved the server's tools
    allow_shell: bool = False  # whether the user has approved shell commands
    use_plugin: bool = False  # Claude Code only: whether a plugin provides the server
    variables: dict = field(default_factory=dict)


def build_offline_command(home, *command, **variables):
    """Wraps `command` in namespaces with only a loopback network and a clean environment. No child outlives it."""
    unshare_prefix = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        unshare_prefix.append("--map-root-user")
    loopback_prefix = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"]
    variables |= {"HOME": home, "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"}
    return [
        *unshare_prefix,
        *loopback_prefix,
        "env",
        "-i",
        *(f"{name}={value}" for name, value in variables.items()),
        *command,
    ]


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def configure_claude_code(home, config):
    write_file(home / HOOK_FILES["claude-code"], json.dumps(config.settings))
    servers = json.dumps({"mcpServers": {"stripe": config.server}})
    command = [NODE_BIN_DIRECTORY / "claude", "-p", "go", "--permission-mode", "default"]
    if config.use_plugin:
        write_file(home / "billing/.claude-plugin/plugin.json", json.dumps({"name": "billing"}))
        write_file(home / "billing/.mcp.json", servers)
        command += ["--plugin-dir", home / "billing"]
    else:
        command += ["--mcp-config", servers, "--strict-mcp-config"]
    if config.allow_tools:
        command += [
            "--allowedTools",
            "mcp__stripe",
            "mcp__plugin_billing_stripe",
            *(["Bash"] if config.allow_shell else []),
        ]
    return command, {
        "ANTHROPIC_BASE_URL": MODEL_URL,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        "ENABLE_TOOL_SEARCH": "false",
        "MCP_TOOL_TIMEOUT": config.tool_timeout_seconds * 1000,
    }


def configure_codex(home, config):
    write_file(home / HOOK_FILES["codex"], json.dumps(config.settings))
    config_toml = f"""
        model = "scripted"
        model_provider = "scripted"
        analytics.enabled = false
        features.plugins = false

        [model_providers.scripted]
        name = "scripted"
        base_url = "{MODEL_URL}"
        env_key = "MODEL_KEY"
        wire_api = "responses"

        [mcp_servers.stripe]
        command = {json.dumps(config.server["command"])}
        args = {json.dumps(config.server["args"])}
        required = true
        tool_timeout_sec = {config.tool_timeout_seconds}
        default_tools_approval_mode = "{"approve" if config.allow_tools else "prompt"}"
    """
    write_file(home / ".codex/config.toml", config_toml)
    # Codex silently skips an untrusted hook. These lines are what an approval in `/hooks` writes.
    for hook in list_codex_hooks(home):
        config_toml += f'\n[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n'
    write_file(home / ".codex/config.toml", config_toml)
    sandbox = "danger-full-access" if config.allow_shell else "read-only"
    command = [NODE_BIN_DIRECTORY / "codex", "exec", "--skip-git-repo-check", "--sandbox", sandbox, "go"]
    return command, {"MODEL_KEY": "dummy"}


def list_codex_hooks(home):
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(home)]}},
    ]
    command = build_offline_command(home, "timeout", "60", NODE_BIN_DIRECTORY / "codex", "app-server")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=home) as server:
        print(*map(json.dumps, requests), sep="\n", file=server.stdin, flush=True)
        reply = next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == 2)
    return reply["result"]["data"][0]["hooks"]


def configure_gemini_cli(home, config):
    settings = config.settings | {
        "mcpServers": {
            "stripe": {**config.server, "trust": config.allow_tools, "timeout": config.tool_timeout_seconds * 1000}
        },
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    write_file(home / HOOK_FILES["gemini-cli"], json.dumps(settings))
    shell_options = ["--yolo"] if config.allow_shell else []
    command = [NODE_BIN_DIRECTORY / "gemini", "-m", "gemini-2.5-flash", *shell_options, "-p", "go"]
    return command, {
        "GOOGLE_GEMINI_BASE_URL": MODEL_URL,
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",  # the relaunch only enlarges the heap
    }


HARNESSES = {"claude-code": configure_claude_code, "codex": configure_codex, "gemini-cli": configure_gemini_cli}


def build_stripe_server(scenario):
    return {
        "command": sys.executable,
        "args": [str(TEST_DIRECTORY / "stripe_server.py"), str(Path("effects").resolve()), scenario],
    }


def run_harness(harness, config, turns):
    """Runs the harness once in a new home directory, and returns the tool result that the model got for each call.

    The working directory is a subdirectory of a project.
    """
    home = Path(tempfile.mkdtemp(prefix="home-", dir=Path.cwd()))
    working_directory = home / "project/subdirectory"
    working_directory.mkdir(parents=True)
    command, variables = HARNESSES[harness](home, config)
    model_command = [sys.executable, TEST_DIRECTORY / "scripted_model.py", json.dumps(turns), home / "results.json"]
    subprocess.run(
        build_offline_command(home, *model_command, *command, **variables, **config.variables),
        cwd=working_directory,
        timeout=240,
        check=True,
    )
    return json.loads((home / "results.json").read_text())
