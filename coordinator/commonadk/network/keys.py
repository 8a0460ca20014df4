"""A coordinator's key and allow-list, and the file that a worker connects with."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import pydantic
import zmq
from filelock import FileLock
from pydantic import BaseModel, Field

from commonadk.errors import InvalidRequest, suggest

FILE_NAME = "keys.json"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_MAX_FILE_BYTES = 4 * 2**20


def _sound(key: str) -> str:
    try:
        zmq.curve_public(key.encode())
    except zmq.ZMQError:
        raise ValueError("is no key") from None
    return key


Key = Annotated[str, Field(min_length=40, max_length=40), pydantic.AfterValidator(_sound)]
F = TypeVar("F", bound=BaseModel)


def public_of(secret: str) -> str:
    return zmq.curve_public(secret.encode()).decode()


def new_secret() -> str:
    return zmq.curve_keypair()[1].decode()


class WorkerKey(BaseModel):
    """The key file with which another machine connects to a coordinator."""

    format_version: Literal[1] = 1
    name: str
    secret: Key = Field(repr=False)
    coordinator: Key
    """The coordinator's public key."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return _read(cls, path, "is no key file of `commonadk keys add`")


class Allowed(BaseModel):
    name: str
    public: Key
    created_at: float
    revoked_at: float | None = None


class Keys(BaseModel):
    """The contents of keys.json: the coordinator's secret key, and the public keys that it allows or has revoked."""

    format_version: Literal[1] = 1
    secret: Key = Field(repr=False)
    workers: list[Allowed] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        return _read(
            cls, folder / FILE_NAME, "is damaged, so no worker may join; restore it, or delete it, add keys and restart"
        )

    def add(self, name: str, out: Path) -> None:
        """Make a key, allow it, and write it to `out`. The worker's secret is stored only in that file."""
        if not _NAME.fullmatch(name):
            raise InvalidRequest(f"{name!r:.100} cannot name a key; use up to 63 letters, digits and `._-`")
        if any(key.name == name and not key.revoked_at for key in self.workers):
            raise InvalidRequest(f"there is already a key `{name}`; revoke it first, or choose another name")
        key = WorkerKey(name=name, secret=new_secret(), coordinator=public_of(self.secret))
        try:
            _write_new(out, key)
        except OSError as error:
            raise InvalidRequest(f"cannot write {out}: {error.strerror}; --out chooses another file") from None
        self.workers.append(Allowed(name=name, public=public_of(key.secret), created_at=time.time()))

    def revoke(self, name: str) -> None:
        if not (found := [key for key in self.workers if key.name == name]):
            raise InvalidRequest(f"there is no key `{name}`{suggest(name, {key.name for key in self.workers})}")
        for key in found:
            key.revoked_at = key.revoked_at or time.time()


@contextlib.contextmanager
def editing(folder: Path) -> Iterator[Keys]:
    """Edit keys.json under a lock, and replace it atomically. The coordinator's own key is made on first use."""
    path, scratch = folder / FILE_NAME, folder / f"{FILE_NAME}.new"
    with FileLock(folder / "keys.lock"):
        keys = Keys.read(folder) if path.exists() else Keys(secret=new_secret())
        yield keys
        scratch.unlink(missing_ok=True)
        _write_new(scratch, keys)
        scratch.replace(path)


def _write_new(path: Path, content: BaseModel) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        print(content.model_dump_json(indent=2), file=file, flush=True)
        os.fsync(file)


def _read(kind: type[F], path: Path, otherwise: str) -> F:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return kind.model_validate_json(file.read(_MAX_FILE_BYTES))
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidRequest(f"{path} is not UTF-8") from None
    except pydantic.ValidationError as error:  # pydantic's message would quote the secret
        is_newer = error.errors()[0]["loc"] == ("format_version",)
        raise InvalidRequest(f"{path} {'needs a newer commonadk' if is_newer else otherwise}") from None
