"""Decides from a run's `OTEL_*` variables whether it is exported, and keeps the exporters."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from commonadk.engine.crew.crew import Crew
from commonadk.engine.state.run_state import RunState
from commonadk.errors import InvalidRequest, require_extra

if TYPE_CHECKING:
    from .spans import Exporter, RunSpans

_MAX_EXPORTERS = 16
_FLUSH_SECONDS = 3


class Telemetry:
    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._exporters: dict[frozenset[tuple[str, str]], Exporter] = {}

    def follow(self, crew: Crew, run_state: RunState, mask: Callable[[str], str]) -> "RunSpans | None":
        """The run's span exporter, or None if tracing is off. Raises InvalidRequest if it is on and cannot start."""
        settings = {name: value for name, value in crew.variables.items() if name.startswith("OTEL_")}
        if not _is_asked_for(settings):
            return None
        require_extra("otel", "exporting traces", "opentelemetry.sdk")
        from .spans import Exporter, RunSpans

        if (key := frozenset(settings.items())) not in self._exporters:
            if len(self._exporters) >= _MAX_EXPORTERS:
                _shut_down(self._exporters.pop(next(iter(self._exporters))))
            try:
                with _in_environ(settings):
                    self._exporters[key] = Exporter(self._log)
            except ValueError as error:
                raise InvalidRequest(mask(f"traces are not exported: {error}")) from None
        return RunSpans(self._exporters[key], crew, run_state, mask)

    def close(self) -> None:
        """Flush the exporters, waiting only briefly for a collector that does not answer."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in [*map(_shut_down, self._exporters.values())]:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                self._log(f"spans were dropped, as their collector did not take them within {_FLUSH_SECONDS} s")


def _is_asked_for(settings: Mapping[str, str]) -> bool:
    exporter = settings.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if exporter == "none" or settings.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    return bool(exporter or settings.keys() & {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"})


@contextlib.contextmanager
def _in_environ(settings: Mapping[str, str]) -> Iterator[None]:
    """Put a run's settings (its client's or a `.env`'s) in `os.environ`, the only place OpenTelemetry reads."""
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})


def _shut_down(exporter: "Exporter") -> threading.Thread:
    (thread := threading.Thread(target=exporter.provider.shutdown, daemon=True)).start()
    return thread
