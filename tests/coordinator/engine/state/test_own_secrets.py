"""Which of a run's values, and which parts of its state, are masked."""

import json

import pytest

from commonadk.engine.state.own_secrets import RunSecrets
from commonadk.engine.state.records import Start
from commonadk.engine.state.run_state import RunState
from commonadk.engine.state.secrets import Secrets

TEXT = "PROJ-x9Qz41Lm7"


@pytest.mark.parametrize(
    ("names", "as_value", "in_state"),
    [
        (["api_token", "accessToken", "token", "id_token", "apiKey", "db_password", "client_secret"], True, True),
        (["github_token", "booking_token", "next_page_token"], True, False),
        (["issue_key", "idempotency_key", "s3_key", "tokens_left"], False, False),
    ],
)
def test_only_credentials_are_masked(names, as_value, in_state):
    for name in names:
        starts = Start(prompt="", values=json.dumps({name: TEXT})), Start(prompt="")
        of_values, of_state = (RunSecrets(Secrets(), RunState("run", start)) for start in starts)
        of_state.learn({"within": [{name: TEXT}]})
        assert (of_values.mask(TEXT) != TEXT, of_state.mask(TEXT) != TEXT) == (as_value, in_state), name
