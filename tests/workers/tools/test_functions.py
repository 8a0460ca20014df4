"""From a function to its schema, and from a model's arguments to a call."""

import asyncio
import contextvars
import datetime
import functools
import signal
import subprocess
import threading
import time
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import Field

from commonadk.conformance.kit import crew_tools
from commonadk.conformance.kit.waiting import is_gone, until
from commonadk_workers.tools import execution
from commonadk_workers.tools.children import Children
from commonadk_workers.tools.execution import Outcome
from commonadk_workers.tools.functions import Function


@pytest.fixture(scope="module")
def executor():
    return execution.Executor()


@pytest.fixture
def call(executor):
    return lambda function, arguments="{}", timeout=60: executor.run(Function("f", function), arguments, timeout)


class Plain:
    def __init__(self):
        self.shown, self._hidden = 1, 2


def test_the_schema_has_types_defaults_and_descriptions():
    def book(day: datetime.date, size: Literal["s", "l"] = "s", seats: Annotated[int, Field(ge=1)] = 1):
        """Book a table.

        Args:
            day: When to come.
        """

    assert Function("book", book).parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["day"],
        "properties": {
            "day": {"type": "string", "format": "date", "description": "When to come."},
            "size": {"type": "string", "enum": ["s", "l"], "default": "s"},
            "seats": {"type": "integer", "minimum": 1, "default": 1},
        },
    }


def test_string_annotations_are_resolved_in_the_tools_module():
    assert Function("save", crew_tools.save).parameters["$defs"]["User"]["required"] == ["name"]


def test_a_type_without_a_json_form_is_named():
    def f(lock: threading.Event): ...

    with pytest.raises(TypeError, match=r"a parameter of f\(\) has a type that JSON cannot express.*Event"):
        Function("f", f)


async def test_every_kind_of_parameter(call):
    def f(a: int, /, schema: str, *rest, _id: int, model_config: int = Field(5), **more):
        return [a, schema, rest, _id, model_config, more]

    assert await call(f, '{"a": 1, "schema": "s", "_id": 2, "x": true}') == Outcome('[1,"s",[],2,5,{"x":true}]', False)


async def test_an_argument_that_the_function_lacks_is_refused(call):
    outcome = await call(crew_tools.latest, '{"minor": 1}')
    assert outcome == Outcome("Error: invalid arguments for f: minor: Extra inputs are not permitted", True)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ({"on": datetime.date(2030, 1, 2), "sum": Decimal("1.10"), 1: {2}}, '{"on":"2030-01-02","sum":"1.10","1":[2]}'),
        ([crew_tools.User(name="é"), crew_tools.Colour.RED], '[{"name":"é","age":0},"red"]'),
        ("bad \udcff name", "bad \\udcff name"),
        ([float("nan"), Plain()], '["NaN",{"shown":1}]'),
    ],
    ids=["none", "values", "models", "surrogate", "not JSON"],
)
async def test_results_become_text(call, value, text):
    assert await call(lambda: value) == Outcome(text, False)


async def test_a_result_that_cannot_be_sent_says_that_the_tool_ran(call):
    circular = []
    circular.append(circular)
    assert (await call(lambda: circular)).text.startswith("Error: f ran, but its result cannot be written as JSON")
    assert (await call(lambda: "x" * (4 * 2**20 + 1))).text.endswith("is over the limit of 4 MiB")


async def test_an_async_function_behind_a_plain_decorator_is_awaited(call):
    async def f() -> str:
        return "awaited"

    assert await call(functools.wraps(f)(lambda: f())) == Outcome("awaited", False)


async def test_a_sync_function_may_run_a_loop_of_its_own(call):
    assert await call(lambda: asyncio.run(asyncio.sleep(0, "slept"))) == Outcome("slept", False)


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_timeout_is_a_result_and_stops_the_function(call, kind):
    stopped = threading.Event()

    def sync():
        try:
            while True:
                time.sleep(0.01)
        finally:
            stopped.set()

    async def waits():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    assert await call(sync if kind == "sync" else waits, timeout=0.5) == Outcome(
        "Error: f timed out after 0.5 s", True, timed_out=True
    )
    await until(stopped.is_set)


async def test_an_async_function_that_blocks_cannot_delay_its_timeout(call, executor, monkeypatch):
    monkeypatch.setattr(execution, "_STUCK_SECONDS", 0)
    release = threading.Event()

    async def blocks():
        release.wait()

    assert (await call(blocks, timeout=0.5)).failed
    assert executor.stuck

    async def quick(): ...

    outcome = await executor.run(Function("quick", quick), "{}", 0.1)
    assert outcome.text.endswith("while the async tool f blocked their event loop")
    release.set()
    await until(lambda: not executor.stuck)


async def test_generators_are_run_to_their_end(call):
    async def later():
        yield 1

    assert await call(later) == await call(lambda: (n for n in [1])) == Outcome("[1]", False)


async def test_an_exception_that_cannot_be_printed_is_still_a_result(call):
    class Odd(Exception):
        def __str__(self):
            raise TypeError

    def f():
        raise Odd

    assert (await call(f)).text.startswith("Error: Odd")


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_cancelled_call_ends_the_processes_that_it_started(call, kind, tmp_path):
    command = f"sleep 600 & echo $! > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; wait; touch {tmp_path}/late"

    def sync():
        subprocess.run(command, shell=True)

    async def waits():
        await (await asyncio.create_subprocess_shell(command)).wait()

    running = asyncio.create_task(call(sync if kind == "sync" else waits))
    await until((tmp_path / "pid").exists)
    running.cancel()
    await until(lambda: is_gone(int((tmp_path / "pid").read_text())))
    assert not (tmp_path / "late").exists()


def test_a_process_that_is_still_starting_ends_with_the_others():
    started, popen = Children(), subprocess.Popen.__new__(subprocess.Popen)

    def start():
        started.kill()
        popen.__init__(["sleep", "600"])

    started.start(popen, start)
    assert popen.wait(60) == -signal.SIGKILL


async def test_descendants_end_though_their_parent_is_killed_by_its_starter():
    started, popen = Children(), subprocess.Popen.__new__(subprocess.Popen)
    started.start(popen, lambda: popen.__init__("sleep 600 & echo $!; wait", shell=True, stdout=subprocess.PIPE))
    with popen:
        descendant = int(popen.stdout.readline())
        started.kill(lambda: (popen.kill(), popen.wait()))
    await until(lambda: is_gone(descendant))


async def test_in_an_application_tools_have_its_loop_and_its_context():
    user = contextvars.ContextVar("user")
    user.set("ada")
    loop, executor = asyncio.get_running_loop(), execution.Executor(own_loop=False)

    async def same_loop():
        return asyncio.get_running_loop() is loop

    assert await executor.run(Function("f", same_loop), "{}", 60) == Outcome("true", False)
    assert await executor.run(Function("f", lambda: user.get()), "{}", 60) == Outcome("ada", False)
