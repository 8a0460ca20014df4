"""Finds out whose a request is."""

import asyncio
import secrets
from collections.abc import Mapping

from commonadk.errors import InvalidRequest
from commonadk.journal.users import Account, Users, checked_name
from commonadk.project.variables.secret_values import SERVER_TOKEN
from commonadk.serve.refusal import Refused
from commonadk_protocol.clients import Role

from .oidc import Issuer
from .user import User

USER_HEADER = "CommonADK-User"
_NO_TOKEN = (
    f"send `Authorization: Bearer TOKEN`, with a user's token, the one that the server printed or its {SERVER_TOKEN}"
)


class SignIn:
    def __init__(self, token: str | None, users: Users, issuer: Issuer | None = None, name: str | None = None) -> None:
        """`token` and `name` are the operator's. Without a token, a request that has no user's is theirs."""
        self.token = token
        self.issuer = issuer
        self._users = users
        self._operator = User(name, "admin")

    async def user_of(self, headers: Mapping[str, str]) -> User:
        """Raises Refused. Nothing is remembered, so a revocation counts at once."""
        user = await self._holder_of(_token_in(headers))
        if (named := _named_in(headers)) in (None, user.name):
            return user
        if user is not self._operator:
            raise Refused(403, f"only the server's own token may speak for another user, so leave {USER_HEADER} out")
        return await self._vouched_for(named, None)

    async def check_again(self, headers: Mapping[str, str], user: User) -> None:
        """Raises Refused if the user of an open request has been revoked. A request may outlast its JWT."""
        if user.name and self._is_jwt(_token_in(headers)):
            await self._vouched_for(user.name, None)
        else:
            await self.user_of(headers)

    def _is_jwt(self, token: str) -> bool:
        return bool(self.issuer) and token.count(".") == 2

    async def _holder_of(self, token: str) -> User:
        if self.token and secrets.compare_digest(token.encode(), self.token.encode()):
            return self._operator
        if self.issuer and self._is_jwt(token):
            return await self._vouched_for(*await asyncio.to_thread(self.issuer.verify, token))
        if token and (account := await asyncio.to_thread(self._users.with_token, token)):
            return _user_of(account)
        if self.token:
            raise Refused(401, _NO_TOKEN)
        return self._operator

    async def _vouched_for(self, name: str, role: Role | None) -> User:
        """Their account, if they have one, can shut them out. It gives the role, unless the issuer does."""
        try:
            account = await asyncio.to_thread(self._users.named, checked_name(name))
        except InvalidRequest as error:
            raise Refused(400, str(error)) from None
        known = _user_of(account) if account else User(name, "user")
        return User(name, role) if role else known


def _user_of(account: Account) -> User:
    if account.revoked_at:
        raise Refused(401, f"the user {account.name} has been revoked")
    return User(account.name, account.role)


def _token_in(headers: Mapping[str, str]) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _named_in(headers: Mapping[str, str]) -> str | None:
    """A header arrives as Latin-1, and a name in it is UTF-8."""
    try:
        return headers[USER_HEADER].encode("latin-1").decode() if USER_HEADER in headers else None
    except UnicodeError:
        raise Refused(400, f"the header {USER_HEADER} must be UTF-8") from None
