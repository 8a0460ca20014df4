"""An OpenID Connect provider: it signs the JWTs that clients send, and signs people in to the console."""

from typing import Any

import httpx
import jwt

from commonadk.errors import InvalidRequest
from commonadk.serve.addresses import address, is_loopback
from commonadk.serve.refusal import Refused
from commonadk.terminal import print_notice
from commonadk_protocol.clients import ROLES, Role

_DISCOVERY = "/.well-known/openid-configuration"
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_TIMEOUT_SECONDS = 10
_SKEW_SECONDS = 30
_REFETCH_SECONDS = 5  # at most so often does a token with an unknown key cause a request
_UNREACHABLE = "the identity provider cannot be reached"


class Issuer:
    """Each method blocks, and so does making one, which reads the provider's settings."""

    def __init__(
        self, url: str, audience: str, name_claim: str, role_claim: str | None, client_secret: str | None
    ) -> None:
        self.audience = audience
        self._name_claim, self._role_claim, self._client_secret = name_claim, role_claim, client_secret
        base = _secure("--oidc-issuer", url).removesuffix(_DISCOVERY).rstrip("/")
        try:
            settings = httpx.get(base + _DISCOVERY, timeout=_TIMEOUT_SECONDS).raise_for_status().json()
            self._name, keys = str(settings["issuer"]), str(settings["jwks_uri"])
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
            raise InvalidRequest(f"cannot read {base}{_DISCOVERY}: {cause}") from None
        if self._name.rstrip("/") != base:
            raise InvalidRequest(f"--oidc-issuer is {base}, and that provider calls itself {self._name:.300}")
        self._keys = jwt.PyJWKClient(
            _secure("`jwks_uri`", keys), timeout=_TIMEOUT_SECONDS, cooldown_duration=_REFETCH_SECONDS
        )
        self.login_url, self._token_url = (
            _secure(f"`{name}`", settings[name]) if settings.get(name) else None
            for name in ("authorization_endpoint", "token_endpoint")
        )

    @property
    def scope(self) -> str:
        """What the console asks for, so that its token has the name."""
        return {"sub": "openid", "email": "openid email"}.get(self._name_claim, "openid profile")

    def verify(self, token: str) -> tuple[str, Role | None]:
        """The name of a token's holder, and their role if a claim is to give it. Raises Refused."""
        try:
            key = self._keys.get_signing_key_from_jwt(token).key
            wanted: Any = {"require": ["exp", "iss", "aud"]}
            claims = jwt.decode(
                token, key, _ALGORITHMS, wanted, audience=self.audience, issuer=self._name, leeway=_SKEW_SECONDS
            )
        except jwt.PyJWKClientConnectionError as error:
            print_notice(f"{_UNREACHABLE}: {error}")
            raise Refused(503, _UNREACHABLE) from None
        except (jwt.PyJWTError, TypeError, ValueError) as error:  # the last two: a key of another kind than `alg`
            raise Refused(401, f"the token is not valid: {error!s:.200}") from None
        if not isinstance(name := _claim(claims, self._name_claim), str):
            raise Refused(401, f"the token has no claim `{self._name_claim}`")
        if self._name_claim == "email" and claims.get("email_verified") not in (True, "true"):
            raise Refused(401, "the identity provider has not verified this email address")
        if not self._role_claim:
            return name, None
        given = _claim(claims, self._role_claim)
        listed = given.split() if isinstance(given, str) else given if isinstance(given, list) else []
        return name, next((role for role in reversed(ROLES) if role in listed), "user")

    def redeem(self, code: str, verifier: str, redirect_uri: str) -> str:
        """Exchange the code of a sign-in with PKCE for its ID token. The audience is the client's id."""
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form |= {"redirect_uri": redirect_uri, "client_id": self.audience}
        login = (self.audience, self._client_secret) if self._client_secret else None
        try:
            said = httpx.post(self._token_url or "", data=form, auth=login, timeout=_TIMEOUT_SECONDS).json()
        except (httpx.HTTPError, ValueError):
            raise Refused(503, _UNREACHABLE) from None
        match said:
            case {"id_token": str(token)}:
                return token
            case {"error": str(error)}:
                raise Refused(401, f"the identity provider has refused the sign-in: {error:.100}")
        raise Refused(401, "the identity provider has given no ID token")


def _claim(claims: Any, name: str) -> Any:
    """`a.b` is a claim within one, unless a claim has that very name, as a URL does."""
    for part in [name] if name in claims else name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims


def _secure(what: str, written: str) -> str:
    url = address(what, written)
    if url.scheme != "https" and not is_loopback(url.hostname or ""):
        raise InvalidRequest(f"{what} must be an https:// address, or anybody on the network could sign tokens")
    return url.geturl()
