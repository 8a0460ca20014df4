"""What an operator sees of runs: Prometheus metrics, and a line for each step in a JSON log."""

import time
from collections import Counter as Tally

from commonadk.pool.log import FleetLog
from commonadk_protocol import events
from commonadk_protocol.replies import FleetStatus

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 300, 600, 1800)
# Neither prompts, arguments nor results: a log travels further than a journal does.
_LOGGED = {
    events.RunStarted: ("agent_name", "session_id"),
    events.LLMCall: ("agent_name", "model", "prompt_tokens", "completion_tokens", "cost_usd", "duration_ms", "worker"),
    events.ToolCall: ("agent_name", "tool_name", "duration_ms", "worker"),
    events.Transfer: ("from_agent", "to_agent", "transfer_kind"),
    events.ModelSwitched: ("agent_name", "from_model", "to_model"),
    events.RunWaiting: (),
    events.RunFinished: ("total_tokens", "total_cost_usd", "duration_ms"),
}
_MAX_NAMES = 500  # of tools and models, which a model or an agent's code can make up


def log_event(log: FleetLog, event: events.Event) -> None:
    if log.is_json and (names := _LOGGED.get(type(event))) is not None:
        fields = log.secrets.mask_within({name: getattr(event, name) for name in names})
        fields |= {"failed": event.error is not None} if isinstance(event, events.ToolCall) else {}
        log.write("run", event.kind, run_id=event.run_id, **fields)


class Metrics:
    """Counts from the coordinator's start."""

    def __init__(self) -> None:
        from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "commonadk", registry=self._registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "commonadk", registry=self._registry)

        def histogram(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "commonadk", registry=self._registry, buckets=_SECONDS)

        self._registry = CollectorRegistry()
        self._names: set[str] = set()
        ProcessCollector(registry=self._registry)
        self._runs = counter("runs", "Runs that have left this coordinator, by how.", "outcome")
        self._taken_over = counter("takeovers", "Runs that it has carried on by itself.")
        self._going = gauge("runs_in_progress", "Runs that it has now, with those in the queue.")
        self._queued = gauge("runs_queued", "Runs that wait for a place or for their session.")
        self._workers = gauge("workers", "Workers, by runtime and state.", "runtime", "state")
        self._journal = gauge("journal_up", "Whether the journal answers.")
        self._tokens = counter("tokens", "Tokens, as providers report them.", "agent", "model", "kind")
        self._cost = counter("cost_usd", "The cost of the model calls that have a price.", "agent", "model")
        self._run_seconds = histogram("run_seconds", "Finished runs, without their waits for people.")
        self._queue_seconds = histogram("start_seconds", "From a request until its run starts or goes on.")
        self._model_seconds = histogram("model_call_seconds", "Model calls that were answered.", "model")
        self._tool_seconds = histogram("tool_call_seconds", "Tool calls.", "tool", "outcome")
        for outcome in "finished", "failed", "cancelled", "waiting", "interrupted":
            self._runs.labels(outcome)

    def started(self, asked_at: float) -> None:
        self._queue_seconds.observe(time.monotonic() - asked_at)

    def left(self, outcome: str) -> None:
        self._runs.labels(outcome).inc()

    def taken_over(self) -> None:
        self._taken_over.inc()

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.LLMCall) and event.duration_ms is not None:
            agent, model = (event.agent_name or "").partition("/")[0], self._name(event.model or "")
            self._model_seconds.labels(model).observe(event.duration_ms / 1000)
            self._tokens.labels(agent, model, "prompt").inc(max(event.prompt_tokens or 0, 0))
            self._tokens.labels(agent, model, "completion").inc(max(event.completion_tokens or 0, 0))
            self._cost.labels(agent, model).inc(max(event.cost_usd or 0, 0))
        elif isinstance(event, events.ToolCall):
            outcome = "ok" if event.error is None else "error"
            name = self._name(event.tool_name) if event.error is None or event.worker else "other"
            self._tool_seconds.labels(name, outcome).observe((event.duration_ms or 0) / 1000)
        elif isinstance(event, events.RunFinished):
            self._run_seconds.observe((event.duration_ms or 0) / 1000)

    def text(self, status: FleetStatus) -> str:
        from prometheus_client import generate_latest

        self._going.set(status["coordinator"]["runs"])
        self._queued.set(status["coordinator"]["queued"])
        self._journal.set(status["coordinator"]["journal_is_reachable"])
        self._workers.clear()
        for labels, count in Tally((worker["runtime"], worker["state"]) for worker in status["workers"]).items():
            self._workers.labels(*labels).set(count)
        return generate_latest(self._registry).decode()

    def _name(self, name: str) -> str:
        if len(self._names) < _MAX_NAMES:
            self._names.add(name)
        return name if name in self._names else "other"
