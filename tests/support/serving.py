"""Runs `commonadk serve`, and talks to it with A2A's own client."""

import contextlib
import subprocess
import tempfile
from dataclasses import dataclass
from typing import IO

import httpx
from a2a import types as a2a
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import new_data_message, new_text_message


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    errors: IO[str]

    @property
    def port(self):
        return httpx.URL(self.url).port

    @property
    def said(self):
        self.errors.seek(0)
        return self.errors.read()


@contextlib.contextmanager
def served(root, *options, env=None, is_open=True):
    options += ("--no-token",) * is_open
    command = ["commonadk", "serve", *map(str, (root, "--port", 0, "--drain", 0.1, *options))]
    with (
        tempfile.TemporaryFile("a+") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=env) as process,
    ):
        server = Server(process, process.stdout.readline().removeprefix("A2A:").strip().removesuffix("/a2a"), errors)
        try:
            assert server.url, server.said
            yield server
        finally:
            process.terminate()
        process.wait()
        assert "Traceback" not in server.said, server.said


@contextlib.asynccontextmanager
async def a2a_client(url, token=None, user=None, **config):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    headers |= {"CommonADK-User": user.encode()} if user else {}
    async with httpx.AsyncClient(headers=headers, timeout=None) as http:
        yield await ClientFactory(ClientConfig(httpx_client=http, **config)).create_from_url(url)


def request(content, task=None, context=None):
    new = new_text_message if isinstance(content, str) else new_data_message
    message = new(content, role=a2a.Role.ROLE_USER, task_id=task and task.id, context_id=context)
    return a2a.SendMessageRequest(message=message)


async def send(client, content, task=None, context=None):
    """For a client that does not stream."""
    [response] = [each async for each in client.send_message(request(content, task, context))]
    return response.task


def state(task):
    return a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
