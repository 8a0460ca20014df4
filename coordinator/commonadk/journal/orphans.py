"""Finds the runs of a shared journal that need no client, and have no coordinator."""

import time

from .ownership import Ownership
from .storage.interface import GRACE_SECONDS, Connection
from .storage.schema import UNFINISHED

MAX_LOSSES = 10
"""A run that so many coordinators have died with may be what kills them. It waits for a person to resume it."""

_UNATTENDED = f"FROM runs WHERE {UNFINISHED} AND status = 'running' AND is_unattended = 1 AND losses < {MAX_LOSSES}"


class Orphans:
    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self._gone_since: dict[int, float] = {}

    def find(self, connection: Connection) -> list[str]:
        """Oldest first. After a restart of the database every lock is free, so the wait for each begins anew."""
        own, now = self._ownership.coordinator, time.monotonic()
        owners = [owner for (owner,) in connection.read(f"SELECT DISTINCT coalesce(owner, 0) {_UNATTENDED}")]
        gone = [owner for owner in owners if owner not in (0, own) and not connection.is_alive(owner)]
        known = {owner: since for owner, since in self._gone_since.items() if since > self._ownership.connected_at}
        self._gone_since = {owner: known.get(owner, now) for owner in gone}
        due = [owner for owner in owners if not owner or self._gone_since.get(owner, now) <= now - GRACE_SECONDS]
        query = f"SELECT id {_UNATTENDED} AND coalesce(owner, 0) IN ({','.join('?' * len(due))}) ORDER BY number"
        return [run_id for (run_id,) in connection.read(query, *due)] if due else []
