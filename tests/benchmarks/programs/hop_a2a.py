"""a2a-sdk over JSON-RPC: its client, straight to its server, which answers with a message and keeps no task."""

import asyncio
import socket
import subprocess
import sys
from functools import partial

import httpx
import uvicorn
from a2a.client import ClientConfig, ClientFactory, minimal_agent_card
from a2a.helpers import get_message_text, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import Role, SendMessageRequest
from orders import PAYLOAD, repeat, serve
from starlette.applications import Starlette


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_text_message(context.get_user_input()))

    async def cancel(self, context, event_queue):
        pass


def card_at(listener):
    card = minimal_agent_card(f"http://127.0.0.1:{listener.getsockname()[1]}/", ["JSONRPC"])
    card.supported_interfaces[0].protocol_version = "1.0"
    card.name = card.description = card.version = "echo"
    card.default_input_modes.append("text/plain")
    card.default_output_modes.append("text/plain")
    card.skills.add(id="echo", name="echo", description="Repeats.", tags=["echo"])
    return card


async def server(listener):
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card_at(listener))
    app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    await uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=600)).serve([listener])


async def main():
    async def hop():
        request = SendMessageRequest(message=new_text_message(PAYLOAD, role=Role.ROLE_USER))
        client = idle.pop()
        [reply] = [reply async for reply in client.send_message(request)]
        idle.append(client)
        assert get_message_text(reply.message) == PAYLOAD

    listener = socket.create_server(("127.0.0.1", 0))
    command = [sys.executable, __file__, str(listener.fileno())]
    subprocess.Popen(command, pass_fds=[listener.fileno()], stdout=sys.stderr)
    # A pool for each request in flight, since httpx goes through a whole pool for every request.
    configs = (ClientConfig(streaming=False, httpx_client=httpx.AsyncClient(timeout=60)) for _ in range(64))
    idle = [ClientFactory(config).create(card_at(listener)) for config in configs]
    await serve(partial(repeat, hop))


asyncio.run(server(socket.socket(fileno=int(sys.argv[1]))) if sys.argv[1:] else main())
