"""A verified user, and their rights. A2A, AG-UI and the console all ask here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from commonadk.engine.people.requests import is_for_approvers, request_of, why_not_granted
from commonadk.engine.state.records import ToolUse
from commonadk.journal.archive import StoredRun
from commonadk.journal.search import Search
from commonadk_protocol.clients import Role


@dataclass(frozen=True)
class User:
    name: str | None
    """None for whoever has the server's own token."""
    role: Role

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    def session_for(self, given: str) -> str:
        """The journal's id for a session that this user names, which no other user's ids can equal."""
        return given if self.name is None else f"@{quote(self.name, safe='@')}/{given}"

    def can_name(self, session: str) -> bool:
        """Whether `session_for` can give this id, so that they can go on in that session."""
        return session.startswith(self.session_for(""))

    def session_as_given(self, session: str) -> str:
        return session.removeprefix(self.session_for(""))

    def search(self, with_approvals: bool = False, **filters: Any) -> Search:
        """Among the runs that they own, and perhaps those that wait for them as an approver."""
        return Search(None if self.is_admin else self.name, with_approvals and self.role == "approver", **filters)

    def owns(self, heading: Mapping[str, Any]) -> bool:
        """Whether they may read all of the run, carry it on and cancel it."""
        return self.is_admin or heading["user"] == self.name

    def may_decide(self, heading: Mapping[str, Any], use: ToolUse) -> bool:
        """Whether this call has a request that they may at least deny."""
        return bool(use.request) and (self.owns(heading) or (self.role == "approver" and is_for_approvers(use)))

    def asked_of(self, stored: StoredRun) -> list[ToolUse]:
        """The run's requests that they may see. Of another's run, an approver sees only these and the prompt."""
        asked = [use for use in stored.run_state.uses if self.may_decide(stored.heading, use)]
        if self.owns(stored.heading):
            return asked
        return [use for use in asked if use.state == "waiting" or use.decided_by == self.name]

    def pending(self, stored: StoredRun) -> list[dict[str, Any]]:
        return [request_of(use) for use in self.asked_of(stored) if use.state == "waiting"]

    def why_not_grant(self, request: Mapping[str, Any], asker: str | None) -> str | None:
        return why_not_granted(request.get("role"), asker, self.name, self.role)

    def signature(self, otherwise: str) -> dict[str, str]:
        """The fields that say whose a decision is."""
        return {"by": self.name or otherwise, "role": self.role}
