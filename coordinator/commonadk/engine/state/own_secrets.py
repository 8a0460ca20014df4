"""The secrets among runs' values and states. The journal needs them to go on, so they are masked when shown."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from commonadk.project.variables.secret_values import secrets_in

from .run_state import RunState
from .secrets import Secrets


def secrets_of(runs: Iterable[RunState]) -> Secrets:
    secrets = Secrets()
    for run_state in runs:
        of_calls = (text for use in run_state.uses for text in (use.state_changes, use.value if use.own else None))
        kept = [json.loads(text) for text in (run_state.start.values, run_state.start.state, *of_calls) if text]
        secrets.add({secret for name, text in _texts_in(kept) for secret in secrets_in({name: text})})
    return secrets


def _texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with the key that it is under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else ((name, each) for each in value):
            yield from _texts_in(each, key)
