"""Exporting runs, to an OTLP receiver on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.conformance.kit.waiting import wait_until
from support.commands import commonadk, json_of
from support.machine import EXAMPLE, NOWHERE
from support.serving import served

pytestmark = pytest.mark.xdist_group("otel")

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SCRIPT = {
    "a": [call(delegate("b", "private-message"), usage={"input": 10, "output": 5}), "private-answer"],
    "b": [call("pay private-argument", {"missing": {}}), "private-reply"],
}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Taking)
        self.posts = []

    @property
    def everything(self):
        return b"".join(post.body for post in self.posts)

    @property
    def spans(self):
        requests = (ExportTraceServiceRequest.FromString(post.body) for post in self.posts if post.path == "/v1/traces")
        return [
            SimpleNamespace(raw=span, name=span.name, has=attributes(span), resource=attributes(of.resource))
            for request in requests
            for of in request.resource_spans
            for scope in of.scope_spans
            for span in scope.spans
        ]

    def paths(self):
        """Each span's name, after those of the spans above it."""
        by_id = {span.raw.span_id: span for span in self.spans}
        assert len({span.raw.trace_id for span in by_id.values()}) == 1 and len(by_id) == len(self.spans)

        def path(span):
            parent = by_id.get(span.raw.parent_span_id)
            return f"{path(parent)} > {span.name}" if parent else span.name

        return sorted(map(path, by_id.values()))


class Taking(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture
def run(root, ledger):
    def do(script=SCRIPT, status=0, b=CLERK):
        write_project(root, {"a": CLERK, "b": b}, [("a", "delegate", "b")])
        arguments = "private-prompt", "--session", "s1", "--scripted", write_script(root / "script.yaml", script)
        return commonadk("run", root, *arguments, "--json", status=status)

    return do


def test_a_run_is_one_trace_by_the_conventions_and_without_its_content(receiver, run, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "desk")
    run()
    a = "invoke_workflow crew > invoke_agent a"
    b = f"{a} > execute_tool delegate_to_b > invoke_agent b"
    assert receiver.paths() == [
        "invoke_workflow crew",
        a,
        *[f"{a} > chat gpt-4o"] * 2,
        f"{a} > execute_tool delegate_to_b",
        b,
        *[f"{b} > chat gpt-4o"] * 2,
        f"{b} > execute_tool missing",
        f"{b} > execute_tool pay",
    ]
    first = receiver.spans[0]
    expected = {"operation.name": "chat", "provider.name": "openai", "request.model": "gpt-4o", "conversation.id": "s1"}
    expected |= {"usage.input_tokens": 10, "usage.output_tokens": 5}
    assert {name: first.has[f"gen_ai.{name}"] for name in expected} == expected
    assert (first.resource["service.name"], receiver.posts[0].headers["x-team"]) == ("desk", "blue")
    assert [span.name for span in receiver.spans if span.raw.status.code] == ["execute_tool missing"]
    assert b"private" not in receiver.everything


def test_content_goes_on_request_and_secrets_never(receiver, run, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    run(SCRIPT | {"b": [call(f"pay {os.environ['OPENAI_API_KEY']}"), "private-reply"]})
    spans = {span.name: span.has for span in receiver.spans}
    assert spans["execute_tool pay"]["gen_ai.tool.call.result"] == "paid [secret]"
    for name, asked, said in ("invoke_workflow crew", "prompt", "answer"), ("invoke_agent b", "message", "reply"):
        [given], [made] = (json.loads(spans[name][f"gen_ai.{way}.messages"]) for way in ("input", "output"))
        assert given == {"role": "user", "parts": [{"type": "text", "content": f"private-{asked}"}]}
        assert made["parts"][0]["content"] == f"private-{said}"
    assert os.environ["OPENAI_API_KEY"].encode() not in receiver.everything


def test_no_sdk_adds_content_or_a_trace_of_its_own(receiver):
    commonadk(
        "run", EXAMPLE, "The kettle in order A123 leaks. Can I get a refund?", "--scripted", EXAMPLE / "script.yaml"
    )
    assert all(path.startswith("invoke_workflow") for path in receiver.paths())
    assert len({span.has["commonadk.worker"] for span in receiver.spans if span.name.startswith("chat")}) == 5
    assert b"kettle" not in receiver.everything


def test_a_run_that_another_coordinator_carries_on_stays_in_its_callers_trace(receiver, run, root, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'ab' * 16}-{'cd' * 8}-01")
    waiting = json.loads(run(SCRIPT | {"b": [call("wire rent"), "Done."]}, status=3).stdout)
    monkeypatch.delenv("TRACEPARENT")
    json_of("runs", "approve", root, waiting["run_id"])
    assert all(path.startswith("invoke_workflow") for path in receiver.paths()) and len(receiver.spans) == 9
    assert (receiver.spans[-1].raw.trace_id.hex(), receiver.spans[-1].raw.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)


def test_a_tool_and_another_fleet_join_the_trace(receiver, root, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    code = """
        from opentelemetry import trace

        def where() -> str:
            "Tell the trace's id."
            return f"{trace.get_current_span().get_span_context().trace_id:032x}"
    """
    far = write_project(tmp_path / "far", {"clerk": {"code": code, "runtime": "autogen"}}, name="other")
    steps = {"a": [call(delegate("far")), "${delegate_to_far}"], "clerk": [{"call": "where"}, "${where}"]}
    with served(far, "--scripted", script := write_script(tmp_path / "script.yaml", steps)) as server:
        write_project(root, {"a": {}}, [("a", "delegate", "far")])
        write(root / "far/agent-config.yaml", {"name": "far", "runtime": "a2a", "url": server.url})
        seen = json_of("run", root, "Go.", "--scripted", script)["final_text"]
        wait_until(lambda: "invoke_workflow other" in [span.name for span in receiver.spans])
    assert all(path.startswith("invoke_workflow crew") for path in receiver.paths())
    assert seen == receiver.spans[0].raw.trace_id.hex()


@pytest.mark.parametrize(
    ("name", "value", "notice"),
    [
        ("OTEL_SDK_DISABLED", "true", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_SAMPLER", "always_off", ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "pip install opentelemetry-exporter-otlp-proto-grpc"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", NOWHERE, ""),
    ],
)
@pytest.mark.slow
def test_the_run_is_the_same_when_nothing_is_exported(receiver, run, monkeypatch, name, value, notice):
    monkeypatch.setenv(name, value)
    done = run()
    assert (json.loads(done.stdout)["final_text"], receiver.posts) == ("private-answer", [])
    assert notice in done.stderr and done.stderr.count("\n") == 1 + bool(notice)  # beside that of the script
