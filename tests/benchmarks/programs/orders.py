"""What these programs share: each takes orders as lines of JSON, and answers in the same way."""

import asyncio
import json
import os
import sys

PAYLOAD = "x" * 1024

_answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # an SDK or a server may print


def answer(value):
    print(json.dumps(value), file=_answers, flush=True)


async def serve(work):
    while line := await asyncio.to_thread(sys.stdin.readline):
        answer(await work(**json.loads(line)))


async def repeat(once, count=1, at_once=1):
    async def some():
        for _ in range(count // at_once):
            await once()

    await asyncio.gather(*(some() for _ in range(at_once)))
