"""Sets up the variables and files of one turn's CLI.

It inherits the worker's variables and folder, as from a script.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions

from commonadk_workers.failures import BadOptions, Unsupported
from commonadk_workers.gateway.reply import Json
from commonadk_workers.sdks.claude import cli

_CLOUDS = [f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")]
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_CONFIG = "CLAUDE_CONFIG_DIR"
_TRANSCRIPT = "transcript.jsonl"


def variable(options: ClaudeAgentOptions, name: str) -> str:
    return str(options.env.get(name, os.environ.get(name, "")))


def prepared(given: ClaudeAgentOptions, home: Path, endpoint: dict[str, str], needs_key: bool) -> ClaudeAgentOptions:
    cli.check_has_hooks(given)
    if given.continue_conversation:
        raise BadOptions("`continue_conversation` would have runs share a conversation; give the run a session instead")
    env = {"CLAUDE_CODE_TMPDIR": str(home), **cli.PATIENT_WITH_TOOLS}
    env = {name: value for name, value in env.items() if name not in os.environ}
    if not ("user" in (given.setting_sources or ()) or (given.resume and not given.session_store)):
        env[_CONFIG] = str(home)
    env |= given.env | cli.FOR_ANY_AGENT | endpoint | {"CLAUDE_CODE_SIMPLE": ""}
    for name in "no_proxy", "NO_PROXY":
        env[name] = ",".join(filter(None, (variable(given, name) or variable(given, name.swapcase()), "127.0.0.1")))
    for name in (name for name in _CLOUDS if variable(given, name).lower() not in ("", "0", "false")):
        if needs_key:
            raise Unsupported(f"with {name} the Claude CLI's model calls cannot be seen; unset it, or give `model:`")
        env[name] = ""
    if not (needs_key or any(variable(given, name) for name in _KEYS)):
        env[_KEYS[0]] = "unused"  # the gateway has the key of a model that the user has chosen instead
    # Fork, so that no run adds to the session that all runs start from.
    return replace(given, env=env, fork_session=bool(given.resume))


def may_have_hooks(options: ClaudeAgentOptions) -> bool:
    """Whether settings or plugins may give the CLI hooks that are commands."""
    folder, sources = Path(options.cwd or "."), options.setting_sources
    files = {"project": folder / ".claude/settings.json", "local": folder / ".claude/settings.local.json"}
    paths = [path for source, path in files.items() if sources is None or source in sources]
    if "user" in (sources or ()) or _CONFIG in options.env:
        paths.append(_config_of(options) / "settings.json")
    for plugin in (folder / each["path"] for each in options.plugins):
        paths += plugin / "hooks/hooks.json", plugin / ".claude-plugin/plugin.json"
    texts = [options.settings or ""]
    paths += [Path(texts[0])] if texts[0] and not texts[0].lstrip().startswith("{") else []
    texts += [path.read_text(errors="replace") for path in paths if path.is_file()]
    return any(key in text for text in texts for key in ('"hooks"', '"enabledPlugins"'))


def resuming(options: ClaudeAgentOptions, rows: list[Json], home: Path) -> ClaudeAgentOptions:
    if not rows:
        return options
    (path := home / _TRANSCRIPT).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return replace(options, resume=str(path), fork_session=True, session_id=None, resume_session_at=None)


def transcript(options: ClaudeAgentOptions, session: str, home: Path) -> list[Json]:
    """The conversation's rows in the CLI's transcript. There are none if the options turn sessions off."""
    paths = [*_config_of(options).glob(f"projects/*/{session}.jsonl"), *home.glob(f"{session}.jsonl")]
    rows = map(json.loads, paths[0].read_bytes().splitlines()) if paths else ()
    return [row for row in rows if "uuid" in row]


def _config_of(options: ClaudeAgentOptions) -> Path:
    return Path(variable(options, _CONFIG) or Path(variable(options, "HOME"), ".claude"))
