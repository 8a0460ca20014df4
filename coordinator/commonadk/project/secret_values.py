"""Which variables' values are secrets. Masking an ordinary word or number would alter answers and hide amounts."""

import re
from collections.abc import Collection, Iterator, Mapping

SERVER_TOKEN = "COMMONADK_TOKEN"
"""It decides approvals, so no tool may have it."""

_MAY_BE_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|^OTEL_.*HEADERS", re.IGNORECASE)
_IS_SECRET = re.compile(r"(API_?KEY|(ACCESS|PRIVATE|SECRET)_KEY|TOKEN|SECRET|PASSWORD|PASSWD)(_?\d+)?$", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/@:\s]*:([^/@\s]+)@")
_NUMBER = re.compile(r"[+-]?\d[\d,._]{0,14}")
_WORD = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|\d{1,4}|v\d")
_NO_WORD = re.compile(r"[^aeiouy\d]{6}|.secret", re.IGNORECASE)
_PLACE = re.compile(r"[~.]{0,2}/[\w./ -]*(/[a-z_.-]+|\.[a-z0-9]{2,5})|https?://[a-z0-9.:-]+(/[a-z_.-]*\d?)*")


def secrets_in(variables: Mapping[str, str], keys: Collection[str] = ()) -> set[str]:
    """The texts to mask. `keys` names some that are secret whatever they are called."""
    found = {value.strip() for name, value in variables.items() if _is_masked(name, value.strip(), name in keys)}
    return found | {password for value in variables.values() for password in passwords_in(value)}


def passwords_in(text: str) -> Iterator[str]:
    """Of URLs. One that is a word is masked only where it stands in a login."""
    return (login[0] if _is_ordinary(login[1]) else login[1] for login in _LOGIN.finditer(text))


def may_be_secret(name: str) -> bool:
    return bool(_MAY_BE_SECRET.search(name))


def setting_in(name: str, value: str) -> str | None:
    """The part of a value that says what tools act on, and not with whose permission. None for a secret."""
    return None if _IS_SECRET.search(name) or _is_masked(name, value.strip(), False) else _LOGIN.sub("", value)


def _is_masked(name: str, value: str, is_key: bool) -> bool:
    if not value or _is_ordinary(value):
        return False
    if _IS_SECRET.search(name):
        return True
    words = re.split(r"[ _:./-]", value)  # as in SORT_KEY=created_at
    is_a_name = len(words) == 2 and all(map(_is_ordinary, words)) and not _MAY_BE_SECRET.search(value)
    return (is_key or may_be_secret(name)) and not (_PLACE.fullmatch(value) or (is_a_name and not is_key))


def _is_ordinary(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value) or (_WORD.fullmatch(value) and not _NO_WORD.search(value)))
