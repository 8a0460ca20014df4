"""An A2A agent made with the protocol's own SDK and nothing of ours. The first word of a message says what it does."""

import asyncio
import contextlib
import socket

import uvicorn
from a2a import types as a2a
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from commonadk.conformance.kit.waiting import until


class Stranger(AgentExecutor):
    def __init__(self, url):
        self.url, self.heard, self.headers, self.cancelled = url, [], [], []
        self.may_go = asyncio.Event()
        interface = a2a.AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        self.card = a2a.AgentCard(name="stranger", supported_interfaces=[interface], capabilities={"streaming": True})

    async def execute(self, context, event_queue):
        self.heard.append(text := context.get_user_input())
        self.headers.append(context.call_context.state["headers"])
        if text == "chat":
            return await event_queue.enqueue_event(new_text_message("No task needed."))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if text in ("fail", "ask"):
            said = task.new_agent_message([new_text_part("Out of stock." if text == "fail" else "Which size?")])
            return await (task.failed if text == "fail" else task.requires_input)(said)
        if text == "raise":
            raise RuntimeError("It broke.")
        if text == "slow":
            await self.may_go.wait()
        if text == "data":
            await task.add_artifact([new_data_part({"cm": 3})])
        elif files := [part for part in context.message.parts if part.raw]:
            await task.add_artifact([a2a.Part(raw=part.raw[::-1], filename=f"back-{part.filename}") for part in files])
        elif text == "flood":
            await task.add_artifact([new_text_part("x" * 2**20)] * 33)
        else:
            await task.add_artifact([new_text_part("heard ")], "out")
            await task.add_artifact([new_text_part(text)], "out", append=True, last_chunk=True)
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@contextlib.asynccontextmanager
async def a_stranger():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stranger = Stranger(f"http://127.0.0.1:{listener.getsockname()[1]}")
        handler = DefaultRequestHandler(stranger, InMemoryTaskStore(), stranger.card)
        app = Starlette(routes=[*create_agent_card_routes(stranger.card), *create_jsonrpc_routes(handler, "/rpc")])
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
        server.capture_signals = contextlib.nullcontext
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield stranger
        finally:
            stranger.may_go.set()
            server.should_exit = True
            await serving
            await handler.aclose()
