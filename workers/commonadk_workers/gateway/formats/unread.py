"""The fallback for formats that have no reader. Such a call counts towards limits, but its usage is unknown."""

from collections.abc import Iterator

from commonadk_workers.gateway import reply
from commonadk_workers.gateway.reply import Json, Said


class Reader(reply.Reader):
    def event(self, event: Json) -> None:
        self.is_whole = True


def tools(body: Json) -> Iterator[tuple[Json, str]]:
    yield from ()


def conversation(body: Json) -> Iterator[Said]:
    yield from ()


def whole(events: list[Json], read: reply.Reader) -> None:
    """Nothing is kept of such a stream. A secret that is split among its events could not be masked."""
