"""The shipped suite, through its command, on every runtime."""

import itertools
import json
import subprocess
from xml.etree import ElementTree

import pytest

from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.results import CAPABILITIES, read_summary
from commonadk.environments.runtimes import get_runtime
from support import capabilities
from support.commands import commonadk, json_of
from support.machine import RUNTIMES

ON_EVERY_PROVIDER = (
    "test_models.py",
    "offered_as_they_are",
    "results_are_unaltered",
    "beside_a_handoff",
    "between_providers",
    "replays_the_whole",
    "gets_instructions",
    "runs_its_tools",
    "what_the_sdk_adds",
    "the_answer_is_what",
    "null_or_empty",
)
ON_THE_FIRST = ("deepagents", "mock")  # their model clients are those of other runtimes
# These are slow, and are mostly about what the coordinator does alike on every SDK. Each runs on langgraph, and is
# dealt to one other runtime.
DEALT = (
    "an_output_schema_applies_to",
    "a_runaway_ends",
    "a_result_that_a_guardrail_has_changed_is_recorded",
    "other_code_runs_again",
    "outlasts_its_providers_fault",
    "inner_agents_state_and_pauses_replay",
    "usage_is_exact_under_concurrent",
    "of_two_calls_that_wait",
    "cuts_short_runs_again_only",
    "existing_agent_is_the_destination",
    "a_replay_stops_other_code",
    "a_policy_an_edit_and_files_outlast",
    "existing_agent_fails_with_its_providers_refusal",
    "a_clouds_agent_guards_a_result",
    "sync_tools_block_no_other_turn",
    "awkward_names_get_distinct_tools",
    "an_existing_agents_conversation_replays",
    "other_code_that_has_acted",
    "replies_replay_with_their_reasoning",
)
DEALT_TO = [name for name in RUNTIMES if name not in ("langgraph", *ON_THE_FIRST)]
# deepagents has langgraph's module and apps for existing agents.
AS_ON_LANGGRAPH = "test_existing.py and not (is_counted or source_of_either_edge)"


def chosen(runtime):
    """Most checks with the runtime's first provider, and some with the others. `make capabilities` runs all."""
    others = [f"[{name}" for name in MODELS if name in get_runtime(runtime).formats][1:]
    kept = ("provider_gets", "each_parameter") if runtime in ON_THE_FIRST else ON_EVERY_PROVIDER
    by_provider = f"{' or '.join(kept)} or not ({' or '.join(others)})" if others else "test_"
    left_out = [check for check, to in zip(DEALT, itertools.cycle(DEALT_TO)) if to != runtime]
    left_out += [AS_ON_LANGGRAPH] * (runtime == "deepagents")
    return by_provider if runtime == "langgraph" else f"({by_provider}) and not ({' or '.join(left_out)})"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_runtime_conforms_as_its_shipped_results_say(runtime, tmp_path):
    command = ["commonadk", "conformance", runtime, "--json", "--junit", tmp_path / "out/results.xml"]
    command += ["--only", chosen(runtime)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    [report] = json.loads(done.stdout)
    failures = [f"{check['name']}: {check['detail']}" for check in report["checks"] if check["outcome"] == "failed"]
    assert not failures, "\n".join(failures)
    assert done.returncode == 0
    report["capabilities"] = dict.fromkeys(CAPABILITIES, "unsupported") | report["capabilities"]
    assert {key: report[key] for key in capabilities.SUMMARY} == read_summary(get_runtime(runtime))
    [suite] = ElementTree.parse(tmp_path / "out/results.xml").getroot()
    assert len(suite) == int(suite.get("tests")) == report["passed"] + report["unsupported"]
    assert len(suite.findall("*/skipped")) == report["unsupported"]


def test_the_docs_table_is_made_from_those_results():
    assert capabilities.GENERATED.search(capabilities.PAGE.read_text())[0] == capabilities.table()


def test_runtimes_shows_versions_and_capabilities():
    found = {facts["runtime"]: facts for facts in json_of("runtimes")}
    assert list(found) == RUNTIMES
    claude = found["claude"]
    assert f"claude-agent-sdk=={claude['sdk_version']}" in get_runtime("claude").pins
    levels = [claude["capabilities"][name] for name in ("tools", "provider-settings", "gemini")]
    assert levels == ["full", "native only", "unsupported"]
    shown = commonadk("runtimes").stdout
    assert "parameters" in shown.partition("\nopenai\n")[2].partition("partial")[2].splitlines()[0]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["opnai"], "unknown runtime `opnai`; did you mean `openai`?"),
        (["mock", "--pin", "crewai==1.0"], "--pin crewai: no environment here holds that package"),
        (["mock", "--pin", "httpx 1"], "`httpx 1` is not a requirement"),
        (["mock", "--pin", "htpx==1"], "did you mean `httpx`?"),
        (["mock", "--pin", "0.18.1"], "`0.18.1` is not a package with a version"),
        (["mock", "--only", "nonsense"], "no check of mock matches `nonsense`"),
    ],
)
def test_a_wrong_request_names_its_cause(arguments, said):
    assert said in commonadk("conformance", *arguments, status=1).stderr
