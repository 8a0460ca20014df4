"""What a child process prints, line by line."""

import asyncio
from collections import deque
from collections.abc import Callable

_MAX_LINE_BYTES = 16_384
TAIL_LINES = 12


class Output:
    def __init__(self, stream: asyncio.StreamReader, on_line: Callable[[str], None]) -> None:
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._on_line = on_line
        self._reading = asyncio.create_task(self._read(stream))

    async def has_ended(self) -> bool:
        """Whether the output has ended. Waits only briefly, since a stray grandchild could hold the pipe open."""
        await asyncio.wait([self._reading], timeout=0.5)
        return self._reading.done()

    async def _read(self, stream: asyncio.StreamReader) -> None:
        rest = b""
        while data := await stream.read(65_536):
            *lines, rest = (rest + data).split(b"\n")
            if len(rest) > _MAX_LINE_BYTES:
                lines, rest = [*lines, rest], b""
            self._pass_on(lines)
            await asyncio.sleep(0)  # a flood of output must not starve the loop
        self._pass_on([rest])

    def _pass_on(self, lines: list[bytes]) -> None:
        for line in lines:
            if text := line.decode(errors="replace").rstrip():
                self.tail.append(text)
                self._on_line(text)
