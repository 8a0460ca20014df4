"""A turn as a Temporal workflow of three activities, on a development server that keeps a file."""

import asyncio
import sys
import uuid
from datetime import timedelta
from functools import partial

import steps
from orders import repeat, serve
from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

ask, add = activity.defn(steps.ask), activity.defn(steps.add)


@workflow.defn
class Turn:
    @workflow.run
    async def run(self, prompt):
        step = partial(workflow.execute_activity, start_to_close_timeout=timedelta(minutes=5))
        return await steps.turn(prompt, partial(step, ask), partial(step, add))


async def run(client, prompt, expect, **amount):
    async def once():
        assert await client.execute_workflow(Turn.run, prompt, id=uuid.uuid4().hex, task_queue="turns") == expect

    await repeat(once, **amount)


async def main(program, database):
    server = WorkflowEnvironment.start_local(
        dev_server_existing_path=program, dev_server_database_filename=database, dev_server_log_level="never"
    )
    work = {"workflows": [Turn], "activities": [ask, add], "workflow_runner": UnsandboxedWorkflowRunner()}
    async with await server as started, Worker(started.client, task_queue="turns", **work):
        await serve(partial(run, started.client))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
