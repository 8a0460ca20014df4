"""Finds the runs of a shared journal that need no client, and have no coordinator."""

from .ownership import Ownership
from .storage.interface import Connection
from .storage.schema import UNFINISHED

MAX_LOSSES = 10
"""A run that so many coordinators have died with may be what kills them. It waits for a person to resume it."""

_UNATTENDED = f"FROM runs WHERE {UNFINISHED} AND status = 'running' AND is_unattended = 1 AND losses < {MAX_LOSSES}"


def find(ownership: Ownership, connection: Connection) -> list[str]:
    """Oldest first."""
    owners = [owner for (owner,) in connection.read(f"SELECT DISTINCT coalesce(owner, 0) {_UNATTENDED}")]
    due = [owner for owner in owners if not owner or ownership.has_gone(connection, owner)]
    query = f"SELECT id {_UNATTENDED} AND coalesce(owner, 0) IN ({','.join('?' * len(due))}) ORDER BY number"
    return [run_id for (run_id,) in connection.read(query, *due)] if due else []
