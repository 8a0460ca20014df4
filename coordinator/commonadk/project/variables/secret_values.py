"""Which variables' values are secrets. Masking an ordinary word or number would alter answers and hide amounts."""

import re
from collections.abc import Collection, Iterator, Mapping

SERVER_TOKEN = "COMMONADK_TOKEN"
JOURNAL_URL = "COMMONADK_JOURNAL"
CLIENT_SECRET = "COMMONADK_OIDC_CLIENT_SECRET"
NOT_FOR_TOOLS = (SERVER_TOKEN, JOURNAL_URL, CLIENT_SECRET)
"""Whoever has the server's token or the journal's login can approve calls."""

_MAY_BE_SECRET = re.compile("(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL)S?(?![A-Z])|^OTEL_.*HEADERS", re.IGNORECASE)
_IS_SECRET = re.compile(r"(API_?KEY|(ACCESS|PRIVATE|SECRET)_KEY|TOKEN|SECRET|PASSWORD|PASSWD)(_?\d+)?$", re.IGNORECASE)
_OF_DATA = re.compile(r"^(?!.*(API|ACCESS|AUTH|BEARER|REFRESH|SESSION|\bID))..*TOKEN", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/@:\s]*:([^/@\s]+)@|(?i:\b(?:password|pwd))=([^\s;&]+)")
_NUMBER = re.compile(r"[+-]?\d[\d,._]{0,14}")
_WORD = re.compile(r"[A-Z]?[a-z]{1,13}|[A-Z]{1,13}")
_PART_OF_A_NAME = re.compile(r"[A-Z]?[a-z]{0,13}|[a-z]{3,13}([A-Z][a-z]{1,12}){1,2}|[a-z]?\d{1,2}[a-z]?")
_YEAR = re.compile(r"\b(19|20)\d\d\b")
_OF_A_KEY = re.compile(r"^[a-z]?[skp][kt][_-]|^(gh|xox)[a-z][_-]|secret|token|passw|\bkey\b", re.IGNORECASE)
_NO_WORD = re.compile(r"[^aeiouy\d]{7}|.secret", re.IGNORECASE)
_PLACE = re.compile(r"[~.]{0,2}/[\w./ -]*(/[a-z_.-]+|\.[a-z0-9]{2,5})|https?://[a-z0-9.:-]+(/[a-z_.-]*\d?)*")


def secrets_in(variables: Mapping[str, str], keys: Collection[str] = ()) -> set[str]:
    """The texts to mask. `keys` names variables that are secret whatever they are called."""
    found = {value.strip() for name, value in variables.items() if _is_masked(name, value.strip(), name in keys)}
    return found | {password for value in variables.values() for password in passwords_in(value)}


def is_credential(name: str, in_state: bool) -> bool:
    """For a key of a run's values or state, which have tickets' keys and pages' tokens that an answer must keep."""
    return bool(_IS_SECRET.search(name)) and not (in_state and _OF_DATA.search(name))


def passwords_in(text: str) -> Iterator[str]:
    """The passwords in URLs and connection strings. One that is an ordinary word is masked only within its login."""
    for login in _LOGIN.finditer(text):
        yield login[0] if _is_ordinary(password := login[1] or login[2]) else password


def may_be_secret(name: str) -> bool:
    return bool(_MAY_BE_SECRET.search(name))


def setting_in(name: str, value: str) -> str | None:
    """The part of a value that says what tools act on, without any login. None for a secret."""
    return None if _IS_SECRET.search(name) or _is_masked(name, value.strip(), False) else _LOGIN.sub("", value)


def _is_masked(name: str, value: str, is_key: bool) -> bool:
    if not value or _is_ordinary(value):
        return False
    if _IS_SECRET.search(name):
        return True
    return (is_key or may_be_secret(name)) and not (_PLACE.fullmatch(value) or (_is_a_name(value) and not is_key))


def _is_a_name(value: str) -> bool:
    """Whether the value reads as a name and not a secret, as in SORT_KEY=createdAt or S3_KEY=reports/2024/q1.csv."""
    parts = re.split(r"[ _:,./@-]+", _YEAR.sub("", value))
    is_spelt = all(_PART_OF_A_NAME.fullmatch(part) and not _NO_WORD.search(part) for part in parts)
    return is_spelt and not _OF_A_KEY.search(value)


def _is_ordinary(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value) or (_WORD.fullmatch(value) and not _NO_WORD.search(value)))
