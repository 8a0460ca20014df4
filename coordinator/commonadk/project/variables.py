"""Environment variables: which matter to a project, and which are secret."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from .config import AgentConfig
from .dotenv import Dotenv
from .project import Project
from .report import Report

_READ_BY_SDKS = re.compile(
    r"(OPENAI|ANTHROPIC|GOOGLE|GEMINI|AZURE|AWS|VERTEXAI|LITELLM|LANGSMITH|LANGCHAIN|CREWAI|OTEL|SSL_CERT)_.*"
    r"|.*_(API_KEY|API_BASE|BASE_URL)|(?i:(https?|all|no)_proxy)"
)
_OF_A_SHELL = re.compile(
    r"_.*|PWD|OLDPWD|SHLVL|SHELL|PATH|PS\d|COLUMNS|LINES|DISPLAY|WINDOWID|STY|COLORTERM|LS_COLORS|GPG_TTY|LANG"
    r"|TRACEPARENT|TRACESTATE"
    r"|(TERM|TMUX|SSH_|XDG_|DBUS_|GNOME_|ITERM|KITTY_|VSCODE_|WT_|WSL_|LC_|VIRTUAL_ENV|CONDA_|MAKE|PYTEST_|COMMONADK_).*"
)
_NAMED_IN_CODE = re.compile(rb"""(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)["']|["']([A-Z][A-Z0-9_]+)["']""")
_LOOKS_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|^OTEL_.*HEADERS", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")


def declared(project: Project, agents: Iterable[str]) -> set[str]:
    configs = [project.agents[agent].config for agent in agents]
    return {need.name for c in configs for need in c.requires.env} | _for_servers(configs)


def _for_servers(configs: list[AgentConfig]) -> set[str]:
    """Of remote agents and of MCP. They are secret whatever they are called."""
    of_mcp = {name for config in configs for server in config.mcp for name in server.variables}
    return of_mcp | {config.token_env for config in configs if config.token_env}


class Variables:
    """The variables of one project, as its `.env` files and its code give and name them."""

    def __init__(self, project: Project, report: Report) -> None:
        self._dotenv = Dotenv(project, report)
        self._urls = [provider.base_url for provider in project.config.providers.values()]
        self._keys = {p.api_key_env for p in project.config.providers.values() if p.api_key_env}
        self._keys |= _for_servers([agent.config for agent in project.agents.values()])
        self._watched = self._dotenv.names | self._keys | declared(project, project.agents)
        for path in _python_files(project.root, report) if project._as_loaded else ():
            with contextlib.suppress(OSError):
                for read, quoted in _NAMED_IN_CODE.findall(path.read_bytes()):
                    if read or not _OF_A_SHELL.fullmatch(quoted.decode()):
                        self._watched.add((read or quoted).decode())

    def watched(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Those that are worth restarting a worker for."""
        return {k: v for k, v in environ.items() if v and (k in self._watched or _READ_BY_SDKS.fullmatch(k))}

    def unwatched_changes(self, old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
        changed = {name: value for name, value in new.items() if value and value != old.get(name)}
        return sorted(name for name in changed.keys() - self.watched(changed) if not _OF_A_SHELL.fullmatch(name))

    def effective(self, environ: Mapping[str, str]) -> dict[str, str]:
        return self._dotenv.under(self.watched(environ))

    def secrets(self, variables: Mapping[str, str]) -> set[str]:
        return secrets_in(variables, self._keys) | {word for url in self._urls for word in _URL_PASSWORD.findall(url)}


def secrets_in(variables: Mapping[str, str], keys: Collection[str] = ()) -> set[str]:
    """`keys` names some that are secret whatever they are called."""
    found = {value for name, value in variables.items() if name in keys or _LOOKS_SECRET.search(name)}
    return found | {word for value in variables.values() for word in _URL_PASSWORD.findall(value)}


def secret_names(project: Project) -> set[str]:
    keys = {provider.api_key_env for provider in project.config.providers.values() if provider.api_key_env}
    return keys | set(filter(_LOOKS_SECRET.search, declared(project, project.agents)))


def _python_files(root: Path, report: Report) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        if "pyvenv.cfg" in files:
            subfolders.clear()
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "node_modules"]
        if code := [Path(folder, name) for name in files if name.endswith(".py")]:
            for path in Path(folder), *code:
                report.sources.add(path)
            yield from code
