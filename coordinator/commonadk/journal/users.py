"""A server's users. They are in the journal, so that all the servers of one database have the same."""

import contextlib
import hashlib
import secrets
import time
from typing import Any, NamedTuple

from commonadk.errors import InvalidRequest, suggest
from commonadk.terminal import visible
from commonadk_protocol.clients import Role

from .storage.interface import Storage

MAX_NAME_CHARACTERS = 255  # as OpenID Connect allows for `sub`
_PREFIX = "cadk_"  # so that a token is never taken for a flag, and a scanner can know one


class Account(NamedTuple):
    name: str
    role: Role
    created_at: float
    revoked_at: float | None


class Users:
    """Each method blocks. A token is random, so a plain hash keeps it as well as a slow one would."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def add(self, name: str, role: Role) -> str:
        """Returns the token. A user who was revoked comes back with their runs."""
        token, name = _PREFIX + secrets.token_urlsafe(32), checked_name(name.strip())
        if twin := next((a.name for a in self.all() if a.name.casefold() == name.casefold() and a.name != name), None):
            raise InvalidRequest(f"there is a user {twin} already, whose name differs only in case")
        adding = """
            INSERT INTO users VALUES (?, ?, ?, NULL, ?) ON CONFLICT (name) DO UPDATE
            SET role = excluded.role, revoked_at = NULL, token_hash = excluded.token_hash
            WHERE users.revoked_at IS NOT NULL
        """
        # Unlike `use`, this makes the journal if the project has never run.
        with self._storage.explained(), contextlib.closing(self._storage.connect(secrets.randbits(62) + 1)) as database:
            if not database.change(adding, name, role, time.time(), _hash(token)):
                raise InvalidRequest(f"there is a user {name} already; for a new token or role, revoke them first")
        return token

    def revoke(self, name: str) -> None:
        revoking = "UPDATE users SET revoked_at = coalesce(revoked_at, ?) WHERE name = ?"
        if not self._storage.use(lambda c: c.change(revoking, time.time(), checked_name(name.strip()))):
            raise InvalidRequest(f"there is no user {name}{suggest(name, (each.name for each in self.all()))}")

    def all(self) -> list[Account]:
        return self._select("ORDER BY name")

    def named(self, name: str) -> Account | None:
        return next(iter(self._select("WHERE name = ?", name)), None)

    def with_token(self, token: str) -> Account | None:
        return next(iter(self._select("WHERE token_hash = ?", _hash(token))), None)

    def _select(self, clauses: str, *values: Any) -> list[Account]:
        query = f"SELECT {', '.join(Account._fields)} FROM users {clauses}"
        return [*map(Account._make, self._storage.use(lambda connection: connection.read(query, *values)))]


def checked_name(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_CHARACTERS or name != visible(name).strip():
        cause = f"must have 1 to {MAX_NAME_CHARACTERS} visible characters"
        raise InvalidRequest(f"a user's name {cause}, and this is `{visible(name):.300}`")
    return name


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
