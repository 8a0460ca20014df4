"""One browser's stay on one view."""

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from markupsafe import Markup

from commonadk.journal.archive import Archive
from commonadk.project.project import Project
from commonadk.reporting.page.render import Crew
from commonadk.reporting.page.templating import templates
from commonadk.serve.live import LiveRuns
from commonadk.serve.users.user import User
from commonadk.terminal import visible
from commonadk_protocol.files import LINK_MARK
from commonadk_protocol.replies import FleetStatus

from .forms import fields_of
from .markdown import as_html

T = TypeVar("T")

Regions = dict[str, str]
"""HTML, by the id of the element that it goes into."""

_MAX_NUMBER = 10**6
_templates = templates(__package__, style_attribute="data-style")  # the script applies those, which the policy allows
_templates.globals["fields_of"] = fields_of
_templates.filters |= {"markdown": as_html, "visible": visible}
_templates.filters["as_title"] = lambda prompt: re.sub(rf"{re.escape(LINK_MARK)}[0-9a-f]*\)?", "", prompt)
_templates.filters["instant"] = lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


class Pages(NamedTuple):
    number: int
    size: int
    total: int

    @property
    def skipped(self) -> int:
        return (self.number - 1) * self.size

    @property
    def part(self) -> slice:
        return slice(self.skipped, self.skipped + self.size)


@dataclass
class Visit:
    """A view is a function of this. It is called in a thread, again and again, so it keeps what is slow to make."""

    archive: Archive
    live: LiveRuns
    user: User
    path: str
    query: Mapping[str, str]
    project: Project
    target: str | None
    fleet: FleetStatus | None = None
    going: set[str] = field(default_factory=set)
    """The runs in the view that have not stopped. While there are any, it is looked at more often."""
    _kept: dict[Hashable, tuple[Hashable, Any]] = field(default_factory=dict)

    def kept(self, key: Hashable, version: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept or self._kept[key][0] != version:
            self._kept[key] = version, make()
        made: T = self._kept[key][1]
        return made

    def version_of(self, heading: Mapping[str, Any]) -> Hashable:
        if heading["status"] not in ("running", "interrupted"):
            return heading["status"], heading["updated_at"]
        self.going.add(heading["run_id"])
        return self.archive.progress(heading["run_id"])

    def crew(self, target: str | None = None) -> Crew:
        target = target or self.target
        return self.kept(("crew", target), id(self.project), lambda: Crew.of(self.project, target))

    def number(self, name: str, otherwise: int) -> int:
        given = self.query.get(name, "")[:9]
        return min(max(int(given), 1), _MAX_NUMBER) if given.isdecimal() else otherwise

    def pages(self, size: int, total: int, otherwise: int = 1) -> Pages:
        return Pages(min(self.number("page", otherwise), max(-(-total // size), 1)), size, total)

    def address(self, **changes: object) -> str:
        """This view's, with other parameters."""
        query = urlencode({name: value for name, value in {**self.query, **changes}.items() if value})
        return f"#/{self.path}{'?' * bool(query)}{query}"

    def render(self, template: str, **names: Any) -> Markup:
        return Markup(_templates.get_template(f"console/{template}").render(names, visit=self, user=self.user))
