"""Which runs a list has."""

import re
from typing import Any, NamedTuple

from .storage.schema import UNFINISHED

_MAX_WORDS = 20
_TEXT = "lower(id || ' ' || prompt || ' ' || coalesce(conversation, '') || ' ' || coalesce(user_name, ''))"


class Search(NamedTuple):
    user: str | None = None
    with_approvals: bool = False
    """Beside that user's runs, those that wait for an approver."""
    session: str | None = None
    """A run that has no session is matched by its own id."""
    status: str | None = None
    """As the journal has it, in which an interrupted run is `running`."""
    agent: str | None = None
    since: float | None = None
    words: str = ""
    """Each must be in the run's id, session or user, or in the beginning of its prompt."""

    def where(self) -> tuple[str, list[Any]]:
        """An SQL condition, and its values."""
        given = {
            "(user_name = ? OR is_for_approvers = 1)" if self.with_approvals else "user_name = ?": self.user,
            "coalesce(session, id) = ?": self.session,
            f"{UNFINISHED} AND status = ?" if self.status in ("running", "waiting") else "status = ?": self.status,
            "agent = ?": self.agent,
            "updated_at >= ?": self.since,
        }
        clauses = [(clause, value) for clause, value in given.items() if value is not None]
        for word in self.words.lower().split()[:_MAX_WORDS]:
            clauses.append((f"{_TEXT} LIKE ? ESCAPE '!'", "%" + re.sub("[!%_]", r"!\g<0>", word[:200]) + "%"))
        return " AND ".join(["1 = 1", *(clause for clause, _ in clauses)]), [value for _, value in clauses]
