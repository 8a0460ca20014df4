"""A model's Markdown as HTML. HTML in it stays text, and no image is loaded: its address could carry data away."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from commonadk.terminal import harmless

MAX_CHARACTERS = 200_000
"""A longer text is shown as it is."""

_ALLOWED = re.compile(r"https?://|mailto:|attachment:[0-9a-f]{16}$", re.IGNORECASE)


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_ALLOWED.match(url))


def _link(renderer: Any, tokens: Sequence[Token], at: int, options: Any, env: dict[str, str]) -> Any:
    token, (scheme, _, rest) = tokens[at], str(tokens[at].attrs["href"]).partition(":")
    if scheme.lower() == "attachment":
        token.attrs = {"href": f"console/runs/{env['run_id']}/files/{rest}", "download": ""}
    else:
        token.attrs |= {"target": "_blank", "rel": "noopener noreferrer", "title": token.attrs["href"]}
    return renderer.renderToken(tokens, at, options, env)


def _cell(renderer: Any, tokens: Sequence[Token], at: int, options: Any, env: dict[str, str]) -> Any:
    """The content security policy allows no `style`."""
    if alignment := tokens[at].attrs.pop("style", None):
        tokens[at].attrs["class"] = str(alignment).removeprefix("text-align:")
    return renderer.renderToken(tokens, at, options, env)


_parser = _Markdown("js-default", {"breaks": True}).disable("image")
for _name, _rule in ("link_open", _link), ("th_open", _cell), ("td_open", _cell):
    _parser.add_render_rule(_name, _rule)


def as_html(text: str, run_id: str) -> Markup:
    if len(text := harmless(text)) > MAX_CHARACTERS:
        return Markup('<p class="plain">{}</p>').format(text)
    return Markup(_parser.render(text, {"run_id": run_id}))
