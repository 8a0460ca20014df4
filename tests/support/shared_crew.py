"""A served crew that several people use."""

import contextlib
import json
import os
from dataclasses import dataclass

import httpx

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK
from commonadk.conformance.kit.projects import write_project
from commonadk.journal.users import Users
from commonadk.project.state_folder import StateFolder

from .serving import Server, served

ADMIN_TOKEN = "the-operators-own-token"
ROLES = {"dana": "user", "eve": "user", "lee": "approver", "kim": "approver", "root": "admin"}
CODE = '''
from commonadk import Context, File

def refund(amount: int, note: str = "") -> str:
    """Pay back."""
    _note(f"refund {amount} {note!r}")
    return f"refunded {amount}"

def visit(ctx: Context) -> File:
    """Count a visit."""
    ctx.state["visits"] = ctx.state.get("visits", 0) + 1
    return File(repr([ctx.user, ctx.state["visits"], [file.data for file in ctx.files]]).encode(), "visit.html")

def tell(ctx: Context, keep: str = "") -> str:
    """Keep a token, or tell the tokens."""
    if keep:
        ctx.state["api_token"] = keep
    return ctx.values.get("api_token") or ctx.state["api_token"]
'''
RULES = [
    "wire",
    "refund",
    {"tool": "refund", "when": "amount > 100", "role": "approver"},
    {"tool": "refund", "when": "amount > 1000", "role": "admin"},
]


def write_shared_crew(folder, names=ROLES, **config):
    """Its models are `a` and `b` of a provider, so that they have a cost. Returns the users' tokens."""
    clerk = CLERK | {"code": CLERK["code"] + CODE, "approval": RULES}
    agents = {"a": clerk | {"model": "openai/a"}, "b": clerk | {"model": "openai/b"}, "c": {"model": "openai/b"}}
    prices = {f"openai/{name}": {"input": 1_000, "output": 1_000} for name in "ab"}
    edges = [("a", "delegate", "b"), ("a", "delegate", "c", {"review": True})]
    root = write_project(folder / "common", agents, edges, prices=prices, **config)
    (folder / ".env").write_text(f"LEDGER={folder / 'ledger'}\n")
    StateFolder(root).create()
    return {name: Users(Fleet(root).archive.storage).add(name, role) for name, role in names.items()}


@contextlib.contextmanager
def shared_server(folder, model, *options, **variables):
    env = os.environ | {"COMMONADK_TOKEN": ADMIN_TOKEN, "OPENAI_BASE_URL": f"{model.url}/v1"} | variables
    with served(folder, *options, env=env, is_open=False) as server:
        yield server


@dataclass
class Person:
    """Makes plain HTTP requests."""

    server: Server
    token: str

    def get(self, path, **headers):
        return httpx.get(self.server.url + path, headers=self.headers | headers)

    def post(self, path, body, **headers):
        return httpx.post(self.server.url + path, json=body, headers=self.headers | headers, timeout=None)

    def view(self, path):
        with httpx.stream("GET", f"{self.server.url}/console/views/{path}", headers=self.headers) as reply:
            return json.loads(next(reply.iter_lines()))["main"]

    def rpc(self, method, **params):
        said = self.post("/a2a", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()
        return said["result"].get("task", said["result"]) if "result" in said else said["error"]

    def send(self, content, message_id=None, **fields):
        part = {"text": content} if isinstance(content, str) else {"data": content}
        message = {"messageId": message_id or os.urandom(8).hex(), "role": "ROLE_USER", "parts": [part], **fields}
        return self.rpc("SendMessage", message=message)

    def chat(self, thread, text, **more):
        """Over AG-UI. Returns the events."""
        body = {"threadId": thread, "runId": "r", "messages": [{"id": "m", "role": "user", "content": text}], **more}
        return [
            json.loads(line[5:]) for line in self.post("/ag-ui", body).text.splitlines() if line.startswith("data:")
        ]

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}", "A2A-Version": "1.0"}
