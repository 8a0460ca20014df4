"""The templates' environment, for a page in a file and for the console."""

import json
import zlib
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from commonadk.engine.people.request_text import describe
from commonadk.terminal import harmless
from commonadk.units import dollars, duration

_HUES = {
    "google-adk": 215,
    "openai": 150,
    "crewai": 350,
    "langgraph": 275,
    "claude": 24,
    "autogen": 188,
    "deepagents": 250,
    "pydantic-ai": 315,
    "strands": 95,
    "agent-framework": 48,
    "python": 66,
    "flow": 36,
}


@cache
def templates(*packages: str, style_attribute: str = "style") -> Environment:
    """With the `templates` folders of these packages too. Their `style(hue=3)` sets the CSS variable `--hue`."""

    def style(**variables: float) -> Markup:
        written = ";".join(f"--{name}:{value:.6g}" for name, value in variables.items())
        return Markup(f'{style_attribute}="{written}"')

    made = Environment(
        loader=ChoiceLoader([PackageLoader(each, "templates") for each in (*packages, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: harmless(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals |= {"style": style, "hue": _hue}
    made.filters |= {"duration": duration, "dollars": _cost, "thousands": _count, "json": _json, "describe": describe}
    return made


def _hue(runtime: str | None) -> int:
    """A runtime has one colour everywhere."""
    return _HUES.get(runtime or "", zlib.crc32((runtime or "").encode()) % 360)


def _cost(amount: float | None) -> str:
    return "unknown" if amount is None else dollars(amount)


def _count(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)
