import warnings
from collections.abc import Callable
from typing import Any

from commonadk.events import Event, PlanUpdated, TextDelta, ToolRequested

Hook = Callable[[Any], object]


class HookRegistry:
    """Callbacks that watch a run. They are called in the caller's thread, and cannot change or stop it."""

    def __init__(self) -> None:
        self.errors: list[tuple[Event, Hook, Exception]] = []
        self._hooks: dict[type[Event] | None, list[Hook]] = {}

    def register(self, callback: Hook, event_type: type[Event] | None = None) -> None:
        """Without `event_type` it gets every event that a trace stores. Others have to be asked for."""
        self._hooks.setdefault(event_type, []).append(callback)

    def fire(self, event: Event) -> None:
        general = [] if isinstance(event, TextDelta | ToolRequested | PlanUpdated) else self._hooks.get(None, [])
        for callback in *self._hooks.get(type(event), ()), *general:
            try:
                callback(event)
            except Exception as error:
                self.errors.append((event, callback, error))
                warnings.warn(f"the hook {callback!r} raised {error!r} on {event.kind}", stacklevel=2)
