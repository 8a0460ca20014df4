"""AutoGen's gRPC runtime: a host, and two workers that talk through it."""

import asyncio
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial

from autogen_core import AgentId, MessageContext, RoutedAgent, message_handler, try_get_known_serializers_for_type
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost
from orders import PAYLOAD, answer, repeat, serve


@dataclass
class Text:
    content: str


class Echo(RoutedAgent):
    @message_handler
    async def echo(self, message: Text, ctx: MessageContext) -> Text:
        return message


async def worker(address):
    runtime = GrpcWorkerAgentRuntime(address)
    runtime.add_message_serializer(try_get_known_serializers_for_type(Text))
    await runtime.start()
    return runtime


async def play(role, address):
    if role == "host":
        (runtime := GrpcWorkerAgentRuntimeHost(address)).start()
    else:
        await Echo.register(runtime := await worker(address), "echo", lambda: Echo("Repeats."))
    answer("up")
    await asyncio.Event().wait()
    return runtime


async def main():
    async def hop():
        assert (await runtime.send_message(Text(PAYLOAD), AgentId("echo", "default"))).content == PAYLOAD

    address = f"unix:{tempfile.mkdtemp(dir=os.environ['HOME'])}/host"
    for role in "host", "echo":
        subprocess.Popen([sys.executable, __file__, role, address], stdout=subprocess.PIPE).stdout.readline()
    runtime = await worker(address)
    await serve(partial(repeat, hop))
    os._exit(0)


asyncio.run(play(*sys.argv[1:]) if sys.argv[1:] else main())
