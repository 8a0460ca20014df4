import json

import pytest

from commonadk import Trace, events

# The fields that commonadk 0.0.2 reads. It refuses a trace with any other.
FIELDS = {
    "run_started": "target agent_name prompt session_id",
    "agent_started": "agent_name",
    "agent_finished": "agent_name output_summary",
    "llm_call": "agent_name model prompt_tokens completion_tokens total_tokens cost_usd duration_ms",
    "tool_call": "agent_name tool_name arguments result_summary duration_ms error",
    "transfer": "from_agent to_agent transfer_kind",
    "run_finished": "final_text total_prompt_tokens total_completion_tokens total_tokens total_cost_usd "
    "duration_ms usage_complete",
    "run_error": "message error_type",
}
STORED = [
    {"type": kind, "seq": 1, "ts": 2.0, "run_id": "r", **dict.fromkeys(names.split())} for kind, names in FIELDS.items()
]


def test_every_stored_kind_is_read_and_written_with_exactly_these_fields(tmp_path):
    Trace.from_json(json.dumps({"events": STORED})).write(tmp_path / "new" / "trace.json")
    written = json.loads((tmp_path / "new" / "trace.json").read_text())
    assert (written["format_version"], written["events"]) == (1, STORED)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="needs a newer commonadk"):
        Trace.from_json('{"format_version": 3, "events": []}')


def test_sums_cover_only_what_was_reported():
    known = events.LLMCall(run_id="r", agent_name="a", prompt_tokens=10, completion_tokens=5, total_tokens=15)
    totals = Trace([known, events.LLMCall(run_id="r", agent_name="b")]).rollup()
    assert totals["llm_calls"] == {
        "count": 2,
        "reported_count": 1,
        "usage_complete": False,
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "total_tokens": 15,
        "priced_count": 0,
        "cost_complete": False,
        "cost_usd": None,
        "note": "1 of 2 model calls reported no usage; 2 of 2 model calls have no known cost",
    }
    assert totals["per_agent"]["a"]["llm_calls"]["usage_complete"] is True
    assert totals["per_agent"]["b"]["llm_calls"]["total_tokens"] is None
