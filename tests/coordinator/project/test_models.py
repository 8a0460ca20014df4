"""Which runtime, model and key an agent gets."""

import pytest

import commonadk
from commonadk.conformance.kit.projects import write_project
from commonadk.engine.crew.crew import Crew
from commonadk.errors import InvalidRequest, MissingVariables
from commonadk.project.models.providers import with_each_spelling
from commonadk.project.placement.placement import Placement
from support.commands import commonadk as command


def crew_of(root, agent, variables=None, target=None, model=None, **config):
    project = commonadk.load(write_project(root, {"a": agent}, **{"targets": ["autogen"], **config}))
    return Crew(Placement(project, target), variables or {}, model)


def test_the_runtime_is_the_agents_then_the_target_then_the_first_listed(root):
    listed = {"targets": ["langgraph", "openai"]}
    assert crew_of(root, {"runtime": "crewai"}, target="openai", **listed).member("a").runtime.name == "crewai"
    assert crew_of(root, {}, target="openai", **listed).member("a").runtime.name == "openai"
    assert crew_of(root, {}, **listed).member("a").runtime.name == "langgraph"
    with pytest.raises(InvalidRequest, match="agent a: no runtime; give it `runtime:`, pass --target"):
        crew_of(root, {}, targets=[]).member("a")


@pytest.mark.parametrize(
    ("runtime", "override", "label"),
    [
        ("google-adk", "gemini-2.5-pro", "gemini/gemini-2.5-pro"),
        ("openai", "o3", "openai/o3"),
        ("openai", "litellm/groq/llama", "groq/llama"),
        ("autogen", "gpt-4o-mini", "openai/gpt-4o-mini"),
        ("langgraph", "google_genai:gemini-2.5-pro", "gemini/gemini-2.5-pro"),
        ("crewai", "anthropic/claude-x", "anthropic/claude-x"),
        ("claude", "claude-opus-4-1", "anthropic/claude-opus-4-1"),
        ("claude", "sonnet", "anthropic/sonnet"),
        ("crewai", "fast", "openai/small"),
    ],
)
def test_an_override_may_be_in_the_sdks_own_spelling(root, runtime, override, label):
    agent = {"targets": {runtime: {"model": override}}}
    crew = crew_of(root, agent, target=runtime, model_aliases={"fast": "openai/small"})
    assert crew.member("a").model.label == label


@pytest.mark.parametrize(
    ("agent", "label"),
    [
        ({}, "openai/gpt-4o"),
        ({"model": "local/claude-x"}, "local/claude-x"),
        ({"model": "azure/claude-x"}, "azure/claude-x"),
        ({"model": "anthropic/claude-x", "targets": {"claude": {"model": "gpt-4o"}}}, "openai/gpt-4o"),
    ],
)
def test_claude_takes_only_anthropics_models(root, agent, label):
    providers = {"local": {"base_url": "http://127.0.0.1:1/v1"}}
    refusal = f"claude cannot use `{label}`: it takes anthropic/, bedrock/ and vertex_ai/ models"
    write_project(root, {"a": agent}, providers=providers, targets=["crewai"])
    command("validate", root)
    assert f"agent a: {refusal}" in command("validate", root, "--target", "claude", status=1).stderr
    write_project(root, {"a": agent | {"runtime": "claude"}}, providers=providers)
    assert refusal in command("validate", root, status=1).stderr


def test_a_targets_model_makes_an_agent_fit_for_claude(root):
    write_project(root, {"a": {"targets": {"claude": {"model": "haiku"}}}})
    assert "(project default) -> anthropic/haiku" in command("validate", root, "--target", "claude").stdout


def test_a_model_for_one_run_beats_an_override(root):
    crew = crew_of(root, {"targets": {"autogen": {"model": "o3"}}}, model="anthropic/x")
    assert crew.member("a").model.label == "anthropic/x"


def test_an_own_provider_needs_no_key_and_is_given_none(root):
    providers = {"local": {"base_url": "http://127.0.0.1:1/v1"}}
    crew = crew_of(root, {"model": "local/m"}, {"OPENAI_API_KEY": "real"}, providers=providers)
    assert crew.check(["a"]) == []
    assert crew.member("a").model.spec.api_key_env is None


def test_all_missing_variables_are_listed_at_once(root):
    needs = [{"name": "DB_URL", "description": "the database"}, {"name": "EXTRA", "required": False}]
    with pytest.raises(MissingVariables) as raised:
        crew_of(root, {"model": "gemini/x", "requires": {"env": needs}}).check(["a"])
    assert str(raised.value).splitlines()[1:] == [
        "  - GOOGLE_API_KEY or GEMINI_API_KEY, for gemini/x (needed by a)",
        "  - DB_URL, the database (needed by a)",
    ]


def test_a_hosts_azure_token_is_never_taken_for_a_key():
    assert with_each_spelling({"AZURE_AD_TOKEN": "t"}) == {"AZURE_OPENAI_AD_TOKEN": "t", "AZURE_AD_TOKEN": "t"}
    assert with_each_spelling({"AZURE_API_KEY": "k"}) == {"AZURE_OPENAI_API_KEY": "k", "AZURE_API_KEY": "k"}
