"""A run's steps as OpenTelemetry spans, by the GenAI conventions.

Ids are derived from the run's id, so that whichever coordinator resumes a run adds to the same trace.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from importlib.metadata import entry_points, version
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from commonadk.engine.crew.crew import Crew
from commonadk.engine.state.run_state import RunState
from commonadk.environments.runtime import REMOTE
from commonadk_protocol import events

from .outline import Outline, OutlineNode

Attributes = dict[str, Any]

_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_PROVIDERS = {"gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai", "bedrock": "aws.bedrock"}
_QUEUED_SPANS = 65_536  # a busy fleet fills the SDK's default of 2,048 in a few seconds
_CONTENT_CHARACTERS = 65_536
_W3C = TraceContextTextMapPropagator()


class Exporter(IdGenerator):
    """A tracer set up from the `OTEL_*` variables as they are now. Raises ValueError if they are invalid."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self.next_ids = 0, 0
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self.has_content = capture.strip().lower() in ("true", "span_only", "span_and_event")
        (logger := logging.getLogger("opentelemetry")).handlers, logger.propagate = [_ToLog(log)], False
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "commonadk"}))
        self.provider = TracerProvider(resource=resource, id_generator=self, shutdown_on_exit=False)
        size = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS
        for name in os.environ.get("OTEL_TRACES_EXPORTER", "").replace(",", " ").split() or ["otlp"]:
            self.provider.add_span_processor(BatchSpanProcessor(_exporter(name.lower()), size))
        self.tracer = self.provider.get_tracer("commonadk", version("commonadk"))

    def generate_trace_id(self) -> int:
        return self.next_ids[0]

    def generate_span_id(self) -> int:
        return self.next_ids[1]


def _exporter(name: str) -> Any:
    if name == "otlp":
        given = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        if (protocol := (given or "http/protobuf").strip().lower()) not in _PROTOCOLS:
            raise ValueError(f"the protocol `{protocol}` is neither {' nor '.join(_PROTOCOLS)}")
        name = _PROTOCOLS[protocol]
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        return found.load()()
    raise ValueError(f"there is no exporter `{name}`; pip install opentelemetry-exporter-{name.replace('_', '-')}")


class _ToLog(logging.Handler):
    def __init__(self, log: Callable[[str], None]) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log(record.getMessage())


class RunSpans:
    """Turns one run's events into spans. Call `add` with each new event; a span is exported when its step ends."""

    def __init__(self, exporter: Exporter, crew: Crew, run_state: RunState, mask: Callable[[str], str]) -> None:
        self._exporter = exporter
        self._crew = crew
        self._run_state = run_state
        self._mask = mask
        self._outline = Outline(run_state.events)
        self._caller = _W3C.extract({"traceparent": run_state.start.traceparent or ""}, Context())
        self._trace_id = trace.get_current_span(self._caller).get_span_context().trace_id or self._id("trace", 16)
        sampling = exporter.provider.sampler.should_sample(self._caller, self._trace_id, "invoke_workflow")
        self._flags = trace.TraceFlags(sampling.decision is Decision.RECORD_AND_SAMPLE)

    def traceparent(self, thread: int) -> str:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, self._within(self._outline.speakers[thread]))
        return carrier["traceparent"]

    def add(self, event: events.Event) -> None:
        if not (event.is_stored and (step := self._outline.add(event)) and self._flags.sampled):
            return
        operation, name, attributes = self._describe(step)
        attributes |= {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": self._run_state.start.session,
            "commonadk.run.id": self._run_state.run_id,
            "commonadk.runtime": step.runtime,
            "commonadk.worker": step.worker,
            "error.type": getattr(event, "error_type", "_OTHER") if step.failed else None,
        }
        if self._exporter.has_content:
            attributes |= self._content(step)
        self._exporter.next_ids = self._trace_id, self._id(step.key)
        span = self._exporter.tracer.start_span(
            f"{operation} {name}",
            self._within(step.parent) if step.parent else self._caller,
            trace.SpanKind.CLIENT if step.kind == "model" else trace.SpanKind.INTERNAL,
            {key: value for key, value in attributes.items() if value is not None},
            start_time=round(step.started * 1e9),
        )
        if step.failed:  # the cause counts as content, as it may quote a prompt or a result
            cause = getattr(event, "message", None) or getattr(event, "error", None)
            span.set_status(trace.StatusCode.ERROR, cause if self._exporter.has_content else None)
        span.end(round(event.ts * 1e9))

    def _describe(self, step: OutlineNode) -> tuple[str, str, Attributes]:
        if step.kind == "run":
            name = self._crew.project.config.name
            return "invoke_workflow", name, {"gen_ai.workflow.name": name, "commonadk.cost_usd": step.spent.cost_usd}
        attributes: Attributes = {"gen_ai.agent.name": step.end.agent_name}
        if step.kind == "call":
            which = {"gen_ai.tool.name": step.name, "gen_ai.tool.call.id": step.key, "gen_ai.tool.type": "function"}
            return "execute_tool", step.name, attributes | which
        label = step.name if step.kind == "model" else next((s.name for s in step.steps if s.kind == "model"), "")
        provider, _, model = label.partition("/")
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider) or None
        if step.runtime == REMOTE.name:
            server = self._crew.project.agents.get(step.end.agent_name)
            url = urlsplit((server and server.config.url) or "")
            return "invoke_agent", step.end.agent_name, attributes | {"server.address": url.hostname}
        attributes["gen_ai.request.model"] = model or None
        if step.kind == "agent":
            return "invoke_agent", step.name, attributes
        attributes["gen_ai.usage.input_tokens"] = step.end.prompt_tokens
        attributes["gen_ai.usage.output_tokens"] = step.end.completion_tokens
        return "chat", model, attributes | {"commonadk.cost_usd": step.end.cost_usd}

    def _content(self, step: OutlineNode) -> Attributes:
        run_state = self._run_state
        if step.call is not None:
            use = run_state.uses[step.call]
            arguments = json.dumps(step.arguments, ensure_ascii=False)  # from the event, where secrets are masked
            return {
                "gen_ai.tool.call.arguments": self._fit(arguments),
                "gen_ai.tool.call.result": self._fit(use.result),
            }
        if step.kind not in ("run", "agent"):
            return {}
        thread = run_state.threads[step.end.thread]
        answer = getattr(step.end, "final_text", None) or getattr(step.end, "output_summary", None)
        if answer and step.kind == "agent" and step.name == thread.agent:
            answer = run_state.answer_of(thread)  # the event has only its beginning
        said = {"gen_ai.input.messages": self._message("user", run_state.entries(thread)[0].text)}
        return said | {"gen_ai.output.messages": answer and self._message("assistant", answer, finish_reason="stop")}

    def _message(self, role: str, text: str, **more: str) -> str:
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": self._fit(text)}], **more}])

    def _fit(self, text: str) -> str:
        return self._mask(text)[:_CONTENT_CHARACTERS].encode(errors="backslashreplace").decode()

    def _within(self, step: OutlineNode) -> Context:
        parent = trace.SpanContext(self._trace_id, self._id(step.key), is_remote=False, trace_flags=self._flags)
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())

    def _id(self, key: str, size: int = 8) -> int:
        return int.from_bytes(hashlib.sha256(f"{self._run_state.run_id} {key}".encode()).digest()[:size])
