"""Writes what the first run in a journal wrote, again and again, as a coordinator would with no other work to do."""

import asyncio
import sys
import time
import uuid
from pathlib import Path

from orders import serve

from commonadk.events import LLMCall
from commonadk.journal import runs
from commonadk.journal.appends import Append, Heading
from commonadk.journal.contents.traffic import Kept
from commonadk.journal.ownership import Hold, Ownership
from commonadk.journal.storage import storage_of


def sample(connection):
    [run] = runs.select(connection, "ORDER BY number LIMIT 1")
    traffic = connection.read("SELECT about, short_request FROM traffic WHERE owner = ?", run.id)
    return run, [*runs.log_of(connection, run)], traffic


def append(run_id, index):
    new = Append(run_id, index, "running", 0, log[index].entries, releases=index == len(log) - 1)
    if not index:
        new.new, new.heading = (
            (None, None, None, run.prompt, time.time()),
            Heading("running", run.agent, 0, time.time(), 0),
        )
    if new.releases:
        new.status, new.heading = "finished", Heading("finished", run.agent, 1, time.time(), 0)
        new.model_calls = [LLMCall(run_id=run_id, agent_name=run.agent, prompt_tokens=50, completion_tokens=20)] * 2
        new.traffic = [Kept(run_id, about, b"", request, {}) for about, request in traffic]
    return [new]


async def write(count, at_once):
    for _ in range(count // at_once):
        holds = [Hold(uuid.uuid4().hex) for _ in range(at_once)]
        for index in range(len(log)):
            assert not ownership.commit({hold: append(hold.run_id, index) for hold in holds}, synced=True)


ownership = Ownership(storage_of(Path(), sys.argv[1]))
run, log, traffic = ownership.use(sample)
asyncio.run(serve(write))
