"""A run's background tasks. Each is an open call that its thread does not wait for."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from commonadk.engine.crew.builtins import WaitForTasks
from commonadk.engine.state import effects
from commonadk.engine.state.recorder import Outcome, Recorder, failed
from commonadk.engine.state.records import Thread, ToolUse
from commonadk.engine.state.run_state import RunState
from commonadk.errors import suggest


class Background:
    def __init__(self, run_state: RunState, recorder: Recorder) -> None:
        self._run_state = run_state
        self._recorder = recorder
        self._going: dict[ToolUse, asyncio.Task[None]] = {}  # an open task that is not here waits for a person

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run tasks within this block, which ends once none can continue. An exception in one cancels the rest."""
        try:
            async with asyncio.TaskGroup() as self._group:
                yield
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None

    def start(self, task: ToolUse, work: Coroutine[Any, Any, None]) -> None:
        self._going[task] = self._group.create_task(work)
        self._going[task].add_done_callback(lambda _: self._going.pop(task))

    def untold(self, thread: Thread) -> dict[str, ToolUse]:
        return {name: task for name, task in self._of(thread).items() if not task.told}

    def news(self, thread: Thread) -> list[str]:
        """The tasks whose results can go to the model with those of its latest calls."""
        if not self._run_state.tasks or self._run_state.last_message(thread).role == "user":
            return []
        return [name for name, task in self.untold(thread).items() if not task.is_open]

    async def wait(self, thread: Thread, asked: WaitForTasks) -> Outcome | None:
        """Wait for tasks and return their results, or None if all that are still open wait for a person."""
        if problem := self._unknown(thread, asked.tasks):
            return problem
        tasks = {name: self._run_state.tasks[name] for name in asked.tasks} or self.untold(thread)
        while tasks and (all if asked.first else any)(task.is_open for task in tasks.values()):
            if not (going := [self._going[task] for task in tasks.values() if task in self._going]):
                return None
            await asyncio.wait(going, return_when=asyncio.FIRST_COMPLETED)
        return self._tell(tasks)

    async def cancel(self, thread: Thread, name: str) -> Outcome:
        if problem := self._unknown(thread, [name]):
            return problem
        task = self._run_state.tasks[name]
        await self.stop_within(child := self._run_state.threads[task.child or 0])
        if task.is_open:
            self._recorder.abandon(child)
            done = effects.report(effects.calls_within(self._run_state, child), self._recorder.secrets)
            self._recorder.finish(
                task, failed(f"the task was cancelled{done}")._replace(unknown=child.sent is not None)
            )
        return self._tell({name: task})

    async def stop_within(self, top: Thread) -> None:
        """Cancel the tasks that run `top` or a thread below it. The caller then closes their records."""
        while going := [each for task, each in self._going.items() if self._is_within(task.child, top)]:
            for each in going:
                if not each.cancelling():
                    each.cancel()
            await asyncio.wait(going)

    def _is_within(self, number: int | None, top: Thread) -> bool:
        while number is not None and number != top.number:
            number = self._run_state.threads[number].caller
        return number is not None

    def _of(self, thread: Thread) -> dict[str, ToolUse]:
        return {name: task for name, task in self._run_state.tasks.items() if task.thread == thread.number}

    def _unknown(self, thread: Thread, names: list[str]) -> Outcome | None:
        own = self._of(thread)
        wrong = next((name for name in names if name not in own), None)
        return None if wrong is None else failed(f"you have no task `{wrong}` in this run{suggest('', own)}")

    def _tell(self, tasks: dict[str, ToolUse]) -> Outcome:
        said: dict[str, dict[str, str]] = {}
        for name, task in tasks.items():
            said[name] = {"agent": json.loads(task.arguments)["agent"], "status": "running"}
            if not task.is_open:
                said[name] |= {"status": "failed" if task.failed else "finished", "result": task.result}
                self._run_state.change(task, told=True)
        return Outcome(json.dumps(said, ensure_ascii=False))
