"""An MCP server's settings, in our own form or as its README gives them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from commonadk.project.files.fields import Header, Name, RemoteUrl, Section, Variable, for_tools
from commonadk_protocol.references import filled, referred_to

USER_FOLDER = "{user_folder}"

_Text = Annotated[str, Field(coerce_numbers_to_str=True)]
_PLACEHOLDER = re.compile(r"<[^<>]*>|\$\{input:[^{}]*\}|\byour[-_ ][\w -]*", re.IGNORECASE)


def listed_servers(given: Any) -> Any:
    """A README has them by name, under `mcpServers`."""
    if not isinstance(given, dict):
        return given
    if len(given) == 1 and given.keys() & {"mcpServers", "servers"}:
        return listed_servers(*given.values())
    if not all(isinstance(settings, dict) for settings in given.values()):
        raise ValueError("must list servers, each as `- {name: NAME, command: PROGRAM, tools: [TOOL]}`")
    return [{"name": name, **settings} for name, settings in given.items()]


class McpServer(Section):
    name: Name
    """A name of your choice."""
    tools: list[Name] = []
    """The tools that the agent may use; at least one. A server that gains another gives the agent nothing new."""
    prefix: str = ""
    """Goes before each tool's name, also under `approval` and `idempotent`."""
    shared: bool = False
    """Lets all users have one process, or one connection. Otherwise each has their own, with all that it remembers."""
    type: Literal["stdio", "http", "streamable-http"] | None = None
    """Not needed, since `command` or `url` tells."""
    command: Name | None = None
    """The program of a stdio server. It is started in the agent's folder, with no shell."""
    args: list[_Text] = []
    """That program's arguments. Here and in `env`, `{user_folder}` is a folder of the user's own."""
    env: dict[Annotated[Variable, AfterValidator(for_tools)], _Text] = {}
    """Its variables: a list of yours to pass on, or a mapping such as `{MODE: test, TOKEN: "${GH_TOKEN}"}`. A
    placeholder such as `<YOUR_TOKEN>` stands for your variable of the same name. It gets no others, apart from a few
    such as `HOME` and `PATH`.
    """
    url: RemoteUrl | None = None
    """The address of a streamable-HTTP server."""
    token_env: Variable | None = None
    """The variable that holds that server's bearer token."""
    headers_env: dict[Header, Variable] = {}
    """A variable for each other header."""
    headers: dict[Header, _Text] = {}
    """Or the headers themselves, as in `{Authorization: "Bearer ${TRACKER_TOKEN}"}`."""

    @field_validator("command")
    @classmethod
    def _is_one_program(cls, command: str) -> str:
        first, *others = command.split() or [command]
        if others and ("/" not in first or any(word.startswith("-") for word in others)):
            raise ValueError("must be the program alone; its arguments go under `args`")
        return command

    @field_validator("env", mode="before")
    @classmethod
    def _gives_values(cls, given: Any) -> Any:
        """A name alone, or with a README's placeholder, stands for the variable of that name."""
        if isinstance(given, list) and all(isinstance(name, str) for name in given):
            given = dict.fromkeys(given)
        if not isinstance(given, dict):
            raise ValueError("must list names of variables, as in `[TOKEN]`, or give values, as in `{MODE: test}`")
        return {name: _written(name, value) for name, value in given.items()}

    @field_validator("headers")
    @classmethod
    def _has_no_placeholder(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in (name for name, value in headers.items() if _PLACEHOLDER.search(value)):
            raise ValueError(f"`{name}` still has a placeholder; name a variable there, as in `${{API_TOKEN}}`")
        return headers

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs either `command` or `url`")
        for key in ("args", "env") if self.url else ("token_env", "headers_env", "headers"):
            if getattr(self, key):
                raise ValueError(f"`{key}` is for a server that has a `{'command' if self.url else 'url'}`")
        if not self.tools or "*" in self.tools:
            raise ValueError("`tools` must name each tool that the agent may use")
        if self.shared and any(USER_FOLDER in text for text in (*self.args, *self.env.values())):
            raise ValueError(f"a server that is `shared` has no `{USER_FOLDER}`, since all users would have the same")
        for name in self.env_names:
            for_tools(name)
        return self

    @property
    def env_names(self) -> list[str]:
        """The variables that `env` refers to."""
        return list(referred_to(self.env.values()))

    @property
    def variables(self) -> dict[str, bool]:
        """All that it refers to, and whether each must be set."""
        return referred_to([*self.env.values(), *self._headers.values()])

    @property
    def literals(self) -> dict[str, str]:
        """The values that stand in the file itself. Those of headers are named as the credentials they mostly are."""
        headers = {f"{name}_TOKEN": value.removeprefix("Bearer ") for name, value in self.headers.items()}
        return {name: value for name, value in (self.env | headers).items() if "${" not in value}

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        return _filled(self.env, given)

    def request_headers(self, given: Mapping[str, str]) -> dict[str, str]:
        return _filled(self._headers, {name: value.strip() for name, value in given.items()})

    @property
    def _headers(self) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer ${{{self.token_env}}}"} if self.token_env else {}
        return self.headers | {header: f"${{{name}}}" for header, name in self.headers_env.items()} | bearer


def _written(name: Any, value: Any) -> Any:
    if value is None or (isinstance(value, str) and _PLACEHOLDER.fullmatch(value)):
        return f"${{{name}}}"
    if isinstance(value, float):
        raise ValueError(f"put the value of {name} in quotes, since YAML would read 1.10 as 1.1")
    return str(value).lower() if isinstance(value, bool) else value


def _filled(settings: dict[str, str], given: Mapping[str, str]) -> dict[str, str]:
    return {name: filled(text, given) for name, text in settings.items()}
