"""Small edits to YAML text that leave every other byte alone: comments, layout and line ends."""

import json
import re
from typing import Any

import yaml

from commonadk.errors import InvalidRequest

_BOM = "\ufeff"


def scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[^\W\d][\w.-]*", text) and yaml.safe_load(text) == text
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def set_value(text: str, key: str, value: str) -> str:
    edit = _Edit(text)
    if node := edit.value_of(key):
        edit.replace(node, scalar(value))
    else:
        edit.add_key(key, f" {scalar(value)}")
    return edit.checked({key: value})


def append_item(text: str, key: str, item: dict[str, str]) -> str:
    edit = _Edit(text)
    node, pairs = edit.value_of(key), [f"{name}: {scalar(value)}" for name, value in item.items()]
    inline = f"{{{', '.join(pairs)}}}"

    def block(indent: int) -> str:
        lines = [f"- {pairs[0]}", *(f"  {pair}" for pair in pairs[1:])]
        return "".join(f"{edit.newline}{' ' * indent}{line}" for line in lines)

    if isinstance(node, yaml.SequenceNode) and node.value:
        if node.flow_style:
            edit.insert(node.value[-1].end_mark.index, f", {inline}")
        else:
            column = node.start_mark.column
            new = f"{edit.newline}{' ' * column}- {inline}" if node.value[-1].flow_style else block(column)
            edit.insert(edit.end_of_line(node), new)
    elif node is None:
        edit.add_key(key, f" [{inline}]" if edit.is_flow else block(edit.indent + 2))
    # An empty list that spans lines may hold comments.
    elif isinstance(node, yaml.SequenceNode) and node.end_mark.line > node.start_mark.line:
        edit.insert(node.start_mark.index + 1, inline)
    elif edit.is_flow:
        edit.replace(node, f"[{inline}]")
    else:  # `[]`, null or nothing
        edit.insert(edit.end_of_line(node), block(edit.indent + 2))
        edit.replace(node, "")
    return edit.checked({key: [*(edit.data.get(key) or ()), item]})


class _Edit:
    def __init__(self, text: str) -> None:
        self._mark = _BOM if text.startswith(_BOM) else ""
        self._text = text.removeprefix(_BOM)
        self._root: Any = yaml.compose(_for_parser(self._text))
        self._pairs = self._root.value if isinstance(self._root, yaml.MappingNode) else []
        self.data: dict[str, Any] = yaml.safe_load(_for_parser(self._text)) or {}
        self.newline = next(iter(re.findall("\r\n?|\n", text)), "\n")
        self.is_flow = bool(getattr(self._root, "flow_style", False))
        self.indent: int = self._pairs[0][0].start_mark.column if self._pairs else 0

    def value_of(self, key: str) -> yaml.Node | None:
        return next((value for name, value in self._pairs if name.value == key), None)

    def end_of_line(self, node: yaml.Node) -> int:
        """Where the line of the node's last value ends. A block's own end mark lies past the comments after it."""
        while isinstance(node, yaml.CollectionNode) and node.value and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        end = len(self._text[: node.end_mark.index].rstrip())
        return end + len(re.split("[\r\n]", self._text[end:], maxsplit=1)[0])

    def insert(self, index: int, new: str) -> None:
        self._text = self._text[:index] + new + self._text[index:]

    def replace(self, node: yaml.Node, new: str) -> None:
        before = self._text[: node.start_mark.index].rstrip(" ")
        end = max(len(self._text[: node.end_mark.index].rstrip()), node.start_mark.index)
        self._text = before + (f" {new}" if new else "") + self._text[end:]

    def add_key(self, key: str, rest: str) -> None:
        if self.is_flow:
            self.insert(self._root.start_mark.index + 1, f"{key}:{rest}{', ' if self._pairs else ''}")
        elif self._pairs:
            self.insert(self.end_of_line(self._root), f"{self.newline}{' ' * self.indent}{key}:{rest}")
        elif self._root:  # an empty document between markers
            self.insert(self.end_of_line(self._root), f"{self.newline}{key}:{rest}")
        else:
            self._text = (self._text.rstrip() + f"{self.newline}{key}:{rest}{self.newline}").lstrip("\r\n")

    def checked(self, changed: dict[str, Any]) -> str:
        try:
            if yaml.safe_load(_for_parser(self._text)) == self.data | changed:
                return self._mark + self._text
        except yaml.YAMLError:
            pass
        raise InvalidRequest(
            f"cannot change `{next(iter(changed))}` without changing more, as with YAML anchors; edit it by hand"
        )


def _for_parser(text: str) -> str:
    return text.replace("\xa0", " ")  # as the project loader does; positions stay the same
