"""The secrets among runs' values and states. The journal needs them to go on, so they are masked when shown.

A run's user chooses them. So they are never masked in a request that waits, or that user could hide a part of it.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from commonadk.project.variables.secret_values import is_credential, secrets_in

from .run_state import RunState
from .secrets import Secrets


class RunSecrets(Secrets):
    """Masks the fleet's secrets, and those that one run has learnt."""

    def __init__(self, of_fleet: Secrets, run_state: RunState) -> None:
        super().__init__()
        self.of_fleet = of_fleet
        if found := _of_context(run_state):
            self.add(found)

    def learn(self, state: dict[str, Any]) -> None:
        if found := _secrets_within(state, in_state=True):
            self.add(found)

    def mask(self, text: str) -> str:
        return super().mask(self.of_fleet.mask(text))

    def undecided(self, text: str) -> int:
        return max(super().undecided(text), self.of_fleet.undecided(text))


def note_credentials(run_state: RunState, state: dict[str, Any]) -> None:
    if found := _secrets_within(state, in_state=True):
        run_state.change(run_state.start, credentials=json.dumps(sorted(found)))


def secrets_of(runs: Iterable[RunState]) -> Secrets:
    """With those in the results that SDKs keep in their own form, which may have an SDK's state."""
    secrets = Secrets()
    for run_state in runs:
        results = [json.loads(use.value) for use in run_state.uses if use.own and use.value]
        secrets.add(_of_context(run_state) | _secrets_within(results, in_state=True))
    return secrets


def _of_context(run_state: RunState) -> set[str]:
    start = run_state.start
    states = [json.loads(text) for text in (start.state, *(use.state_changes for use in run_state.uses)) if text]
    values, inherited = json.loads(start.values or "{}"), json.loads(start.credentials or "[]")
    return {*_secrets_within(states, in_state=True), *_secrets_within(values, in_state=False), *inherited}


def _secrets_within(value: Any, in_state: bool) -> set[str]:
    """Under any other name, only a password within a URL counts."""
    named = ({name * is_credential(name, in_state): text} for name, text in _texts_in(value))
    return {secret for each in named for secret in secrets_in(each)}


def _texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with the key that it is under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else ((name, each) for each in value):
            yield from _texts_in(each, key)
