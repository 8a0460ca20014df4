"""What the coordinator does about faults rests on what each runtime reports."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, Ledger, call
from commonadk.conformance.kit.projects import write_project
from commonadk.scripted.script import ScriptedReply
from support.marks import slow
from support.provider import BROKEN, Provider


# Conformance has each fault alone, on every runtime.
@pytest.mark.parametrize("runtime", ["mock", "autogen", slow("claude")])
async def test_an_outage_a_dropped_stream_and_a_timeout_repeat_nothing(tmp_path, monkeypatch, runtime):
    def fault(request):
        """Each lasts until the coordinator has heard of it."""
        return {(1, 0): ScriptedReply(error=503), (2, 1): BROKEN}.get((len(request.calls), len(pauses)))

    monkeypatch.setenv("LEDGER", str((ledger := Ledger(tmp_path / "ledger")).path))
    agent = CLERK | {"runtime": runtime, "model": "anthropic/a" if runtime == "claude" else "openai/a"}
    root, pauses = write_project(tmp_path / "common", {"a": agent}, limits={"tool_timeout": 2}), []
    with Provider({"a": [call("pay x"), call("hold y"), call("hold y"), "${pay}; ${hold}"]}) as provider:
        provider.fault = fault
        async with Fleet(
            root, scripted=provider, on_notice=lambda said: "again" in said and pauses.append(said)
        ) as fleet:
            result = (await fleet.run("Go.")).raise_for_status()
    assert result.final_text.startswith("paid x; Error: the outcome of hold is unknown, as hold timed out")
    assert (ledger.lines, len(pauses)) == (["pay x", "hold y"], 2)


class Overloaded(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(429)
        self.send_header("Retry-After", "3600")
        self.send_header("X-Should-Retry", "false")  # or the provider's client would wait first
        self.end_headers()
        self.wfile.write(b'{"error": {"message": "Slow down."}}')


@pytest.mark.parametrize(("runtime", "provider"), [("mock", "openai"), ("openai", "openai"), ("claude", "anthropic")])
async def test_the_wait_that_a_provider_asks_for_is_heard(tmp_path, monkeypatch, runtime, provider):
    root = write_project(tmp_path, {"a": {"runtime": runtime, "model": f"{provider}/a"}})
    with HTTPServer(("127.0.0.1", 0), Overloaded) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        async with Fleet(root) as fleet:
            result = await fleet.run("Go.")
        server.shutdown()
    assert result.error.endswith("It asks for a wait of 3600 s, which is over the 120 s of `limits.retry_for`.")
