"""`commonadk serve`, with A2A's own client."""

import asyncio
import uuid

import pytest
from a2a import types as a2a
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text
from a2a.utils import errors

from commonadk.conformance.kit.waiting import until
from support.commands import commonadk, json_of
from support.serving import a2a_client, request, send, state

pytestmark = pytest.mark.xdist_group("a2a")


@pytest.fixture
async def client(server):
    async with a2a_client(server.url, streaming=False) as made:
        yield made


@pytest.fixture
async def hasty(server):
    async with a2a_client(server.url, streaming=False, polling=True) as made:
        yield made


@pytest.fixture
async def streaming(server):
    async with a2a_client(server.url) as made:
        yield made


def answer(task):
    [artifact] = task.artifacts
    return get_artifact_text(artifact)


def put_together(responses):
    text = None
    for update in (each.artifact_update for each in responses if each.HasField("artifact_update")):
        text = (text if update.append else "") + "".join(part.text for part in update.artifact.parts)
    return text


async def test_a_task_is_a_run_and_a_context_a_session(client, crew):
    first = await send(client, "move")
    second = await send(client, "and now?", context=first.context_id)
    assert (state(first), answer(first), answer(second)) == ("completed", "C here.", "C here.")
    run = json_of("runs", "show", crew, second.id)
    assert (run["session"], run["prompt"], run["events"][0]["agent_name"]) == (first.context_id, "and now?", "c")
    assert await client.get_task(a2a.GetTaskRequest(id=second.id)) == second
    assert [get_message_text(message) for message in second.history] == ["and now?"]
    assert not (await client.get_task(a2a.GetTaskRequest(id=second.id, history_length=0))).history


async def test_a_stream_has_the_task_then_its_text_then_its_end(streaming, ledger):
    responses = []
    async for response in streaming.send_message(request("hold")):
        responses.append(response)
        await until(lambda: "hold on" in ledger.lines)
        ledger.let_go()
    assert (state(responses[0].task), state(responses[-1].status_update)) == ("working", "completed")
    assert responses[1].status_update.metadata["agent"] == "a"
    *pieces, last = (each.artifact_update for each in responses if each.HasField("artifact_update"))
    assert pieces and not pieces[0].append and last.last_chunk and last.append
    assert put_together(responses) == "Over."


async def test_a_structured_answer_is_data_too(client):
    task = await send(client, "shape")
    assert (answer(task), get_data_parts(task.artifacts[0].parts)) == ('{"cm": 3}', [{"cm": 3}])


async def test_a_failed_run_is_a_failed_task(client):
    task = await send(client, "burst")
    assert state(task) == "failed" and "agent a" in get_message_text(task.status.message)


@pytest.mark.parametrize(
    ("reply", "result", "effects"),
    [
        ("approve", "wired rent", ["wire rent"]),
        (" Yes.\n", "wired rent", ["wire rent"]),
        ({"request": "r1", "approved": True}, "wired rent", ["wire rent"]),
        ("Deny: too much", "Reason: too much", []),
        ({"request": "r1", "approved": False, "reason": "too much"}, "Reason: too much", []),
    ],
)
async def test_an_approval(client, ledger, reply, result, effects):
    task = await send(client, "wire")
    assert (state(task), ledger.lines) == ("input_required", [])
    assert 'a wants to call wire\n  what: "rent"' in get_message_text(task.status.message)
    assert get_data_parts(task.status.message.parts)[0]["requests"][0]["arguments"] == {"what": "rent"}
    done = await send(client, reply, task)
    assert (done.id, ledger.lines, len(done.history)) == (task.id, effects, 3) and answer(done).endswith(result)
    with pytest.raises(errors.UnsupportedOperationError, match="as it is finished"):
        await send(client, reply, task)


@pytest.mark.parametrize("reply", ["no problem", "approve, but only half", {"request": "r1", "approved": "no"}, {}])
async def test_an_unclear_reply_decides_nothing(client, ledger, reply):
    task = await send(client, "wire")
    with pytest.raises(errors.InvalidParamsError, match="approve"):
        await send(client, reply, task)
    assert (await client.get_task(a2a.GetTaskRequest(id=task.id)), ledger.lines) == (task, [])


async def test_several_requests_are_put_one_at_a_time(client, ledger):
    task = await send(client, "approve r1", await send(client, "twice"))
    assert (state(task), ledger.lines) == ("input_required", ["wire a"])
    assert '"b"' in get_message_text(task.status.message)
    with pytest.raises(errors.InvalidParamsError, match="already approved"):
        await send(client, {"request": "r1", "approved": True}, task)
    for unnamed in "approve", "no", {"approved": True}:
        with pytest.raises(errors.InvalidParamsError, match="name the one that you mean, as in `approve r2`"):
            await send(client, unnamed, task)
    assert (answer(await send(client, "No r2.", task)), ledger.lines) == ("Both.", ["wire a"])


@pytest.mark.parametrize("more", [{"args": {"what": "less"}}, {"answer": "half"}])
async def test_an_approval_with_a_field_that_is_not_understood_is_refused(client, ledger, more):
    task = await send(client, "wire")
    with pytest.raises(errors.InvalidParamsError, match=f"`{next(iter(more))}` is not understood"):
        await send(client, {"request": "r1", "approved": True, **more}, task)
    assert ledger.lines == []


async def test_each_part_of_a_decision_counts(client, ledger):
    task = await send(client, "mixed")
    conflicting, changing, named = (
        request({"request": "r2", "approved": True}, task),
        request("yes r1", task),
        request({"approved": True}, task),
    )
    conflicting.message.parts.add(text="approve r1")
    changing.message.metadata["arguments"] = {"what": "less"}
    for message, cause in (conflicting, "names r1 and r2"), (changing, "`arguments` is not understood"):
        with pytest.raises(errors.InvalidParamsError, match=cause):
            await anext(client.send_message(message))
    assert (state(await send(client, "r2 blue", task)), ledger.lines) == ("input_required", [])
    named.message.metadata["request"] = "r1"
    assert (answer((await anext(client.send_message(named))).task), ledger.lines) == ("blue", ["wire a"])


async def test_a_message_that_is_sent_again_gets_the_same_task(client, ledger):
    async def sent(message, times=4):
        tasks = [
            each.task for each in await asyncio.gather(*(anext(client.send_message(message)) for _ in range(times)))
        ]
        assert len({task.id for task in tasks}) == 1
        return tasks[0]

    first = await sent(paying := request("pay"))
    paying.message.context_id = first.context_id
    assert (await sent(paying, 1), ledger.lines) == (first, ["pay rent"])
    waiting = await sent(approving := request("approve r1", await send(client, "twice")))
    assert (await sent(approving), state(waiting), ledger.lines) == (waiting, "input_required", ["pay rent", "wire a"])
    paying.message.parts[0].text = "hello"  # as by somebody who copies a command, id and all
    assert (await sent(paying)).id != first.id


async def test_questions(client):
    task = await send(client, "size")
    with pytest.raises(errors.InvalidParamsError, match="does not fit"):
        await send(client, {"cm": "big"}, task)
    with pytest.raises(errors.InvalidParamsError, match=f"task {task.id} of this context waits"):
        await send(client, "hello", context=task.context_id)
    with pytest.raises(errors.InvalidParamsError, match="another context"):
        await send(client, {"cm": 12}, task, context="other")
    assert answer(await send(client, {"cm": 12}, task)) == "12 cm"
    assert answer(await send(client, "r1: Blue", await send(client, "colour"))) == "blue"


async def test_a_dropped_stream_leaves_the_task_going_for_any_number_of_subscribers(streaming, ledger):
    stream = streaming.send_message(request("hold"))
    task = (await anext(stream)).task
    await stream.aclose()
    await until(lambda: "hold on" in ledger.lines)
    with pytest.raises(errors.UnsupportedOperationError, match="as it is running"):
        await anext(streaming.send_message(request("faster", task)))
    streams = [streaming.subscribe(a2a.SubscribeToTaskRequest(id=task.id)) for _ in range(2)]
    assert [state((await anext(each)).task) for each in streams] == ["working"] * 2
    ledger.let_go()
    for each in streams:
        responses = [response async for response in each]
        assert (put_together(responses), state(responses[-1].status_update)) == ("Over.", "completed")
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await anext(streaming.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))


async def test_a_run_of_the_command_line_is_a_task_too(streaming, crew, ledger):
    run_id = commonadk("run", crew, "hold", "-d").stdout.strip()
    stream = streaming.subscribe(a2a.SubscribeToTaskRequest(id=run_id))
    assert state((await anext(stream)).task) == "working"
    ledger.let_go()
    assert put_together([response async for response in stream]) == "Over."


async def test_cancel(client, hasty, ledger):
    going, waiting, ended = await send(hasty, "hold"), await send(client, "wire"), await send(client, "hello")
    await until(lambda: "hold on" in ledger.lines)
    for task in going, waiting, waiting:
        assert state(await client.cancel_task(a2a.CancelTaskRequest(id=task.id))) == "canceled"
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(a2a.CancelTaskRequest(id=ended.id))
    ledger.let_go()


async def test_list(client, ledger):
    context = uuid.uuid4().hex
    made = [await send(client, prompt, context=context) for prompt in ("hello", "hello", "hello", "wire")]

    async def listed(**wanted):
        return await client.list_tasks(a2a.ListTasksRequest(context_id=context, **wanted))

    first = await listed(page_size=3)
    rest = await listed(page_size=3, page_token=first.next_page_token, include_artifacts=True)
    assert [task.id for task in (*first.tasks, *rest.tasks)] == [task.id for task in reversed(made)]
    assert (first.total_size, rest.next_page_token, rest.tasks[0]) == (4, "", made[0])
    assert not any(task.artifacts for task in first.tasks)
    assert (await listed(status=a2a.TaskState.TASK_STATE_INPUT_REQUIRED)).total_size == 1
    assert (await listed(status=a2a.TaskState.TASK_STATE_REJECTED)).total_size == 0
    assert [(await listed(status_timestamp_after=task.status.timestamp)).total_size for task in made] == [4, 3, 2, 1]
    for wrong in {"page_token": "x"}, {"page_size": 101}, {"history_length": -1}:
        with pytest.raises(errors.InvalidParamsError):
            await listed(**wrong)


async def test_what_is_refused(client):
    known = (await send(client, "hello")).id
    for name in "nothing", known[:8], known.upper():
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(a2a.GetTaskRequest(id=name))
    with pytest.raises(errors.InvalidParamsError, match="the prompt is empty"):
        await send(client, " ")
    with_file = request("hello")
    with_file.message.parts.add(url="file:///etc/passwd")
    with pytest.raises(errors.ContentTypeNotSupportedError):
        await anext(client.send_message(with_file))
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await client.get_task_push_notification_config(a2a.GetTaskPushNotificationConfigRequest(task_id=known, id="1"))


async def test_many_clients_at_once(client, ledger):
    tasks = await asyncio.gather(*(send(client, "pay") for _ in range(40)))
    assert ({answer(task) for task in tasks}, len(ledger.lines)) == ({"paid rent"}, 40)


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_a_user_values_and_files_come_in_and_files_go_out(server, is_streamed):
    asked = request("stamp")
    asked.message.parts.add(raw=b"%PDF-1", filename="claim.pdf")
    asked.message.metadata.update({"user": "forged", "values": {"limit": 5}})
    async with a2a_client(server.url, user="Zoë", streaming=is_streamed) as client:
        responses = [each async for each in client.send_message(asked)]
    *_, made = (each for r in responses for each in (*r.task.artifacts, r.artifact_update.artifact) if each.parts)
    [part] = made.parts
    assert (part.filename, part.media_type) == ("stamp.txt", "text/plain")
    assert part.raw.decode() == "['Zoë', {'limit': 5}, [('claim.pdf', b'%PDF-1')]]"


async def test_an_approval_can_change_arguments(client, crew, ledger):
    task = await send(client, "wire")
    with pytest.raises(errors.InvalidParamsError, match="Input should be a valid string"):
        await send(client, {"approved": True, "arguments": {"what": 5}}, task)
    assert answer(await send(client, {"approved": True, "arguments": {"what": "less"}}, task)).startswith(
        "wired less\n"
    )
    assert json_of("runs", "show", crew, task.id)["calls"][0]["decided_by"] == "an A2A client"
