"""Environment variables: where they come from, which matter to a project, and which are secret."""

import contextlib
import io
import re
from collections.abc import Iterable, Mapping

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from .project import Project
from .report import Report

_READ_BY_SDKS = re.compile(
    r"(OPENAI|ANTHROPIC|GOOGLE|GEMINI|AZURE|AWS|VERTEXAI|LITELLM|LANGSMITH|LANGCHAIN|CREWAI|OTEL|SSL_CERT)_.*"
    r"|.*_(API_KEY|API_BASE|BASE_URL)|(?i:(https?|all|no)_proxy)"
)
_NAMED_IN_CODE = re.compile(rb"""(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)["']""")
_LOOKS_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")
_SHORTEST_SECRET = 8  # masking "1" or "true" everywhere would ruin the log


def read_dotenv(project: Project, report: Report) -> dict[str, str]:
    """From `.env` beside the project folder and inside it. The one inside wins."""
    values: dict[str, str] = {}
    for path in project.root.parent / ".env", project.root / ".env":
        report.sources.add(path)
        if path.is_file() and (text := report.read_text(path)):
            for binding in parse_stream(io.StringIO(text)):
                if binding.error:
                    report.warn(path, binding.original.line, "this line is not NAME=value, and is ignored")
            values |= {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value}
    return values


def declared(project: Project, agents: Iterable[str]) -> set[str]:
    return {need.name for agent in agents for need in project.agents[agent].config.requires.env}


class Variables:
    """The variables of one project, as its `.env` files and its code give and name them."""

    def __init__(self, project: Project, dotenv: Mapping[str, str]) -> None:
        self._dotenv = dotenv
        self._keys = {p.api_key_env for p in project.config.providers.values() if p.api_key_env}
        self._named = {*dotenv, *self._keys, *declared(project, project.agents)}
        for agent in project.agents.values():
            for path in agent.folder.glob("*.py"):
                with contextlib.suppress(OSError):
                    self._named.update(name.decode() for name in _NAMED_IN_CODE.findall(path.read_bytes()))

    def that_matter(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Without those that differ from shell to shell and change nothing here."""
        return {k: v for k, v in environ.items() if v and (k in self._named or _READ_BY_SDKS.fullmatch(k))}

    def effective(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {**self._dotenv, **self.that_matter(environ)}

    def secrets(self, variables: Mapping[str, str]) -> set[str]:
        found = {value for name, value in variables.items() if name in self._keys or _LOOKS_SECRET.search(name)}
        found.update(password for value in variables.values() for password in _URL_PASSWORD.findall(value))
        return {secret for secret in found if len(secret) >= _SHORTEST_SECRET}
