"""A file in a conversation. Messages hold only its link, and its bytes travel and are stored beside them."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

MAX_BYTES = 20 * 2**20
"""For one file, for the files of one message, and for those of one request to a model."""
LINK_MARK = "(attachment:"

_ID = re.compile(r"\(attachment:([0-9a-f]{16})\)")
_LINK = re.compile(r"\[[^\[\]\n]{0,1200}\]" + _ID.pattern)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,150}", re.ASCII)
# A provider refuses an image whose bytes are not of its stated type, as when a PNG is saved as photo.jpg.
_SIGNATURES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}

made_files: ContextVar[dict[str, "File"]] = ContextVar("made_files")
"""By id, the files that the running code has made. An SDK may keep no more of a tool's result than its text."""


class File(str):
    """A file, from a path or from bytes. It has `data`, `name` and `media_type`.

    As text it is a Markdown link, so a tool may return it alone, in a list or a dict, or within a sentence.
    """

    data: bytes
    name: str
    media_type: str
    id: str

    def __new__(
        cls, source: bytes | str | os.PathLike[str], name: str | None = None, media_type: str | None = None
    ) -> Self:
        import mimetypes

        if isinstance(source, File):
            data, name, media_type = source.data, name or source.name, media_type or source.media_type
        elif isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
        else:
            with Path(source).expanduser().open("rb") as opened:
                data, name = opened.read(MAX_BYTES + 1), name or Path(source).name
        guessed, packing = mimetypes.guess_type(name or "")
        stated = (media_type or "").partition(";")[0].strip().lower().replace("application/octet-stream", "")
        kind = signed_type(data) or stated or (not packing and guessed) or "application/octet-stream"
        name = _plain(name or "") or f"file{mimetypes.guess_extension(kind) or ''}"
        if len(data) > MAX_BYTES:
            raise ValueError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB a file")
        if not _MEDIA_TYPE.fullmatch(kind):
            raise ValueError(f"the type of {name} must be written as in `image/png`")
        file = cls.restored(data, name, kind)
        made_files.get({})[file.id] = file
        return file

    @classmethod
    def restored(cls, data: bytes, name: str, media_type: str) -> Self:
        """A file that was made before, from its `fields`."""
        digest = hashlib.sha256(f"{name}/{media_type}/".encode())
        digest.update(data)
        identifier = digest.hexdigest()[:16]
        file = str.__new__(cls, link_to(name, identifier))
        file.data, file.name, file.media_type, file.id = data, name, media_type, identifier
        return file

    @property
    def fields(self) -> dict[str, Any]:
        return {"data": self.data, "name": self.name, "media_type": self.media_type}

    def save(self, folder: str | os.PathLike[str] = ".") -> Path:
        """Write it into a folder, and return its path. It gets a number if another file there has its name."""
        path = wanted = Path(folder).expanduser() / self.name
        path.parent.mkdir(parents=True, exist_ok=True)
        number = 1
        while os.path.lexists(path) and not (path.is_file() and path.read_bytes() == self.data):
            path = wanted.with_stem(f"{wanted.stem}-{(number := number + 1)}")
        path.write_bytes(self.data)
        return path

    def __reduce__(self) -> tuple[Any, ...]:  # for copy.deepcopy, which SDKs apply to results
        return File.restored, (self.data, self.name, self.media_type)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(linked, serialization=core_schema.to_string_ser_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, str]:
        return {"type": "string", "description": "A file's link, as the conversation has it."}


def link_to(name: str, identifier: str) -> str:
    return f"[{name}]{LINK_MARK}{identifier})"


def ids_in(*texts: str) -> list[str]:
    """The files that these texts link to, in the order of their first mention."""
    return list(dict.fromkeys(found for text in texts if LINK_MARK in text for found in _ID.findall(text)))


def links_in(*texts: str) -> list[str]:
    """One link for each file that these texts mention."""
    found = (link for text in texts if LINK_MARK in text for link in _LINK.finditer(text))
    return [*{link[1]: link[0] for link in found}.values()]


def made_in(text: str) -> list[File]:
    """The files that the running code has made, and that this text links to."""
    made = made_files.get({})
    return [made[identifier] for identifier in ids_in(text) if identifier in made]


def with_links(text: str, links: Iterable[str]) -> str:
    """The text, followed by those links that it lacks."""
    has = ids_in(text)
    return "\n\n".join(filter(None, (text, "\n".join(link for link in links if ids_in(link)[0] not in has))))


def signed_type(data: bytes) -> str | None:
    """The type of an image or a PDF, by its first bytes."""
    return next((kind for signature, kind in _SIGNATURES.items() if re.match(signature, data)), None)


def _plain(name: str) -> str:
    """A name that is safe as a path's last part, in a link and on a terminal."""
    last = re.split(r"[/\\]", name)[-1]
    last = "".join(each if each.isprintable() and each not in '[]"<>' else "_" for each in last).strip(". ")
    return last.encode()[-200:].decode(errors="ignore")


def linked(given: Any) -> File:
    """The file that a model means by an argument."""
    from .context import current_context

    if isinstance(given, File):
        return given
    files = context.files if (context := current_context.get()) else []
    meant = [file for file in files if isinstance(given, str) and file.id in given]
    if not (meant := meant or [file for file in files if file.name == given]) or meant[1:]:
        raise ValueError(f"give the link of one file of this conversation: {', '.join(files) or 'it has none'}")
    return meant[0]
