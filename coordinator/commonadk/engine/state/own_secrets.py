"""The secrets among runs' values and states. The journal needs them to go on, so they are masked when shown."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from commonadk.project.variables.secret_values import secrets_in

from .run_state import RunState
from .secrets import Secrets


class RunSecrets(Secrets):
    """Masks the fleet's secrets, and those that one run has learnt."""

    def __init__(self, of_fleet: Secrets) -> None:
        super().__init__()
        self.of_fleet = of_fleet

    def learn(self, value: Any) -> None:
        if found := _secrets_within(value):
            self.add(found)

    def mask(self, text: str) -> str:
        return super().mask(self.of_fleet.mask(text))

    def undecided(self, text: str) -> int:
        return max(super().undecided(text), self.of_fleet.undecided(text))


def secrets_of(runs: Iterable[RunState]) -> Secrets:
    secrets = Secrets()
    for run_state in runs:
        of_calls = (text for use in run_state.uses for text in (use.state_changes, use.value if use.own else None))
        kept = [json.loads(text) for text in (run_state.start.values, run_state.start.state, *of_calls) if text]
        secrets.add(_secrets_within(kept))
    return secrets


def _secrets_within(value: Any) -> set[str]:
    return {secret for name, text in _texts_in(value) for secret in secrets_in({name: text})}


def _texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with the key that it is under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else ((name, each) for each in value):
            yield from _texts_in(each, key)
