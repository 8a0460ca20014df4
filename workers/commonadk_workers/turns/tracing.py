"""Lets spans that a user's code or an SDK makes in a worker join the run's trace. Nothing here exports any."""

import sys
from contextvars import Context, copy_context


def within(traceparent: str | None) -> Context | None:
    if not (traceparent and "opentelemetry.trace" in sys.modules):
        return None
    from opentelemetry.context import attach
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    (context := copy_context()).run(attach, TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
    return context
