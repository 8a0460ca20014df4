"""Repairs the frontmatter of skill libraries, where a value is often just the rest of the line and not valid YAML."""

import json
import re
from pathlib import Path

from .document import Document
from .report import Report

_KEY = re.compile(r"^([\w.-]+):(?=\s|$)", re.MULTILINE)


def repaired(text: str, path: Path) -> str:
    """Quote the values that YAML cannot read. If a key is repeated, the last wins and the others become comments."""
    if _is_sound(text, path):
        return text
    before, *parts = _KEY.split(text)
    keys, values = parts[::2], parts[1::2]
    last = {key: position for position, key in enumerate(keys)}
    entries = []
    for position, (key, value) in enumerate(zip(keys, values, strict=True)):
        entry = f"{key}:{value}"
        if last[key] != position:
            entry = "".join(f"# {line}" for line in entry.splitlines(keepends=True))
        elif not _is_sound(entry, path):
            entry = f"{key}: {json.dumps(' '.join(value.split()), ensure_ascii=False)}\n"
        entries.append(entry)
    return before + "".join(entries)


def _is_sound(text: str, path: Path) -> bool:
    document = Document.parse(text, path, report := Report())
    return document is not None and not report.has_errors and isinstance(document.get("description"), str | None)
