"""skill.md: an agent's instructions, after optional YAML frontmatter."""

import re
from pathlib import Path

from .document import Document
from .report import Report

_OPENING = re.compile(r"---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)


def frontmatter_span(text: str) -> tuple[int, int] | None:
    """Where the YAML between the two `---` lines starts and ends."""
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    return (opening.end(), closing.start()) if opening and closing else None


def read_skill(path: Path, report: Report, name: str, description: str) -> tuple[str, str]:
    """The instructions, and the agent's description: its config's, or else the frontmatter's."""
    text = report.read_text(path) or ""
    if not (span := frontmatter_span(text)):
        if _OPENING.match(text):
            report.warn(path, 1, "no second `---` line ends the frontmatter, so all of it counts as instructions")
        return text.strip(), description
    if front := Document.parse(text[span[0] : span[1]], path, report, first_line=2):
        for key in front.data.keys() - {"name", "description"}:
            front.warn((key,), f"the frontmatter key `{key}` is ignored")
        if front.get("name") is not None and str(front.get("name")) != name:
            front.error(("name",), f"the name `{front.get('name')}` differs from the agent's, `{name}`")
        own = str(front.get("description") or "").strip()
        if own and description and own != description.strip():
            front.warn(("description",), "the description differs from agent-config.yaml's, which is the one used")
        description = description or own
    return text[span[1] + len("---") :].strip(), description
