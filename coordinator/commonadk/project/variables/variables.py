"""Environment variables: which matter to a project, and which are secret."""

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from commonadk.project.config import AgentConfig
from commonadk.project.files.report import Report
from commonadk.project.project import Project
from commonadk_protocol.references import referred_to

from .dotenv import Dotenv
from .secret_values import may_be_secret, passwords_in, secrets_in, setting_in

_READ_BY_SDKS = re.compile(
    r"(OPENAI|ANTHROPIC|GOOGLE|GEMINI|AZURE|AWS|VERTEXAI|LITELLM|LANGSMITH|LANGCHAIN|CREWAI|OTEL|SSL_CERT)_.*"
    r"|.*_(API_KEY|API_BASE|BASE_URL)|(?i:(https?|all|no)_proxy)"
)
_OF_A_CONNECTION = re.compile(
    r".*_API_BASE|(OPENAI|ANTHROPIC|.*GEMINI|.*VERTEX)_BASE_URL|AZURE_.*(ENDPOINT|VERSION)|AWS_.*ENDPOINT.*|(OTEL|SSL_CERT)_.*"
    r"|(?i:(https?|all|no)_proxy)"
)
_OF_A_SHELL = re.compile(
    r"_|__.*|PWD|OLDPWD|SHLVL|SHELL|PATH|PS\d|COLUMNS|LINES|DISPLAY|WINDOWID|STY|COLORTERM|LS_COLORS|GPG_TTY|LANG"
    r"|TRACEPARENT|TRACESTATE|M(AKE)?FLAGS|MAKELEVEL|MAKE_TERM(OUT|ERR)|SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)"
    r"|TERM|TERMINFO|TERM_(PROGRAM|SESSION).*|TMUX|VIRTUAL_ENV.*"
    r"|(TMUX|XDG|DBUS|GNOME|ITERM|KITTY|VSCODE|WT|WSL|LC|CONDA|PYTEST|COMMONADK)_.*"
)
_NAMED_IN_CODE = re.compile(rb"""(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)["']|["']([A-Z][A-Z0-9_]+)["']""")


def declared(project: Project, agents: Iterable[str]) -> set[str]:
    configs = [project.agents[agent].config for agent in agents]
    return {need.name for c in configs for need in c.requires.env} | _for_servers(configs)


def _for_servers(configs: list[AgentConfig]) -> set[str]:
    """The variables for remote agents and MCP servers. They are secret whatever they are called."""
    of_mcp = {name for config in configs for server in config.mcp for name in server.variables}
    return of_mcp | {config.token_env for config in configs if config.token_env}


class Variables:
    """The variables of one project, as its `.env` files and its code give and name them."""

    def __init__(self, project: Project, report: Report) -> None:
        self._dotenv = Dotenv.of(project, report)
        repositories = {name: own.folders for name in project.agents if (own := project.repository(name))}
        self._of_repositories = {name: Dotenv(folders[:1], report) for name, folders in repositories.items()}
        self._urls = [provider.base_url for provider in project.config.providers.values()]
        self._keys = provider_secrets(project)
        configs = [agent.config for agent in project.agents.values()]
        self._credentials = self._keys | _for_servers(configs) - {
            n for c in configs for s in c.mcp for n in s.env_names
        }
        self._keys |= _for_servers(configs)
        self._written = {secret for c in configs for server in c.mcp for secret in secrets_in(server.literals)}
        for provider in project.config.providers.values():
            written = {name.replace("-", "_"): text for name, text in provider.headers.items() if "${" not in text}
            self._written |= secrets_in(written | {"TOKEN": written.get("Authorization", "").rpartition(" ")[2]})
        self._read: set[str] = set()
        self._watched = self._dotenv.names | self._keys | declared(project, project.agents)
        self._watched |= {name for dotenv in self._of_repositories.values() for name in dotenv.names}
        self._watched |= {name for provider in project.config.providers.values() for name in provider.variables}
        for path in _python_files(project.root, report) if project._as_loaded else ():
            with contextlib.suppress(OSError):
                for read, quoted in _NAMED_IN_CODE.findall(path.read_bytes()):
                    self._read.add(read.decode())
                    if read or not _OF_A_SHELL.fullmatch(quoted.decode()):
                        self._watched.add((read or quoted).decode())

    def watched(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The variables that the project or an SDK is known to read."""
        return {k: v for k, v in environ.items() if v and (k in self._watched or _READ_BY_SDKS.fullmatch(k))}

    def given(self, inherited: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
        """A caller's variables that a worker must have: the watched ones, and any that differ from the fleet's."""
        others = {k: v for k, v in environ.items() if v and v != inherited.get(k) and not _OF_A_SHELL.fullmatch(k)}
        return others | self.watched(environ)

    def effective(self, shell: Mapping[str, str]) -> dict[str, str]:
        return self._dotenv.under({name: value for name, value in shell.items() if value})

    def of_repositories(self, shell: Mapping[str, str]) -> dict[str, dict[str, str]]:
        """Each existing agent's variables: those of its own repository's `.env`, overridden only by the shell."""
        given = {name: value for name, value in shell.items() if value}
        return {agent: dotenv.under(given) for agent, dotenv in self._of_repositories.items()}

    def secrets(self, variables: Mapping[str, str]) -> set[str]:
        in_urls = {word for url in self._urls for word in passwords_in(url)}
        return secrets_in(variables, self._keys) | in_urls | self._written

    def settings(self, variables: Mapping[str, str], asked_for: Collection[str]) -> dict[str, str]:
        """A digest of each variable that the project names and that is not secret.

        A provider's address is left out, since correcting that is how a failed run is resumed.
        """
        named = (n for n in self._watched if not _OF_A_SHELL.fullmatch(n))
        named = (n for n in named if n in self._read or not _OF_A_CONNECTION.fullmatch(n))
        names = {name for name in named if name in variables or name in self._read} | {*asked_for}
        found = {name: setting_in(name, variables.get(name, "")) for name in sorted(names - self._credentials)}
        return {name: _digest(value) for name, value in found.items() if value is not None}


def secret_names(project: Project) -> set[str]:
    return provider_secrets(project) | set(filter(may_be_secret, declared(project, project.agents)))


def provider_secrets(project: Project) -> set[str]:
    """The variables that hold the providers' keys, and those that their headers refer to."""
    providers = project.config.providers.values()
    in_headers = referred_to(text for provider in providers for text in provider.headers.values())
    return {provider.api_key_env for provider in providers if provider.api_key_env} | in_headers.keys()


def _digest(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:12]


def _python_files(root: Path, report: Report) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        if "pyvenv.cfg" in files:
            subfolders.clear()
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "node_modules"]
        if code := [Path(folder, name) for name in files if name.endswith(".py")]:
            for path in Path(folder), *code:
                report.sources.add(path)
            yield from code
