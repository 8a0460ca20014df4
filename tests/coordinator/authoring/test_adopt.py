"""`commonadk adopt`."""

import pytest

import commonadk as package
from commonadk.conformance.kit.projects import snapshot, write, write_project
from support.commands import commonadk

BOOM = "raise SystemExit('it was run')\n"
REPOSITORIES = {
    "langgraph.json": (
        {
            "langgraph.json": '{"graphs": {"agent": "./src/bot/graph.py:graph"}}',
            "src/bot/graph.py": "from langgraph.graph import StateGraph\ngraph = StateGraph(dict).compile()",
        },
        {"theirs": ("langgraph", "src/bot/graph.py:graph")},
    ),
    "a graph with a subgraph": (
        {
            "flow.py": "from langgraph.graph import StateGraph\nfrom langchain.agents import create_agent\n"
            "inner = create_agent('m')\nbuilder = StateGraph(dict)\nbuilder.add_node('a', inner)\n"
            "graph = builder.compile()"
        },
        {"flow": ("langgraph", "flow:graph")},
    ),
    "adk": (
        {
            "auditor/agent.py": "from .critic import critic\nfrom google.adk.agents import SequentialAgent\n"
            "auditor = SequentialAgent(name='a', sub_agents=[critic])\nroot_agent = auditor",
            "auditor/critic.py": "from google.adk import Agent\ncritic = Agent(name='c')",
        },
        {"auditor": ("google-adk", "auditor.agent:root_agent")},
    ),
    "crewai": (
        {
            "pyproject.toml": "",
            "src/poem/crews/crew.py": "from crewai.project import CrewBase\n@CrewBase\nclass PoemCrew: pass",
            "src/poem/main.py": "from crewai.flow import Flow\nclass PoemFlow(Flow[dict]):\n    crew = PoemCrew",
        },
        {"poem-flow": ("crewai", "poem.main:PoemFlow")},
    ),
    "handoffs that come back": (
        {
            "desk.py": "from agents import Agent, input_guardrail\nfaq = Agent(name='f')\nseats = Agent(name='s')\n"
            "judge = Agent(name='j')\n@input_guardrail\ndef check(): return judge\n"
            "triage = Agent[dict](name='t', handoffs=[faq, seats])\nfaq.handoffs.append(triage)\n"
            "seats.handoffs = [triage]",
            "tests/test_desk.py": "from agents import Agent\nfake = Agent(name='x')",
            "broken.py": "print 'old'",
        },
        {"triage": ("openai", "desk:triage")},
    ),
    "a factory": (
        {
            "a/requirements.txt": "",
            "a/helper.py": "import pydantic_ai as ai\ndef make_helper():\n    made = ai.Agent('m')\n    return made",
            "b/requirements.txt": "",
            "b/main.py": "from strands import Agent\nagent = Agent()",
        },
        {"make_helper": ("pydantic-ai", "helper:make_helper"), "b": ("strands", "main:agent")},
    ),
}


@pytest.mark.parametrize("kind", REPOSITORIES)
def test_it_finds_the_agents_and_not_their_parts_without_running_any(root, tmp_path, kind):
    files, expected = REPOSITORIES[kind]
    for name, text in files.items():
        write(tmp_path / "theirs" / name, BOOM * name.endswith(".py") + text)
    before = snapshot(tmp_path / "theirs")
    commonadk("adopt", "common", "theirs")
    agents = package.load(root).agents
    assert {name: (agent.config.runtime, agent.config.entrypoint) for name, agent in agents.items()} == expected
    assert all(len((agent.folder / "agent-config.yaml").read_text().splitlines()) < 8 for agent in agents.values())
    assert snapshot(tmp_path / "theirs") == before


def test_it_extends_a_project_once(root, tmp_path):
    write_project(root, {"bot": {}})
    write(tmp_path / "theirs/bot.py", "from agents import Agent\nagent = Agent(name='b', handoff_description='Helps.')")
    commonadk("adopt", root, "theirs")
    assert "in the project already" in commonadk("adopt", root, "theirs").stdout
    project = package.load(root)
    assert (project.entry, list(project.agents)) == ("bot", ["bot", "bot-2"])
    assert project.agents["bot-2"].config.description == "Helps."


def test_a_folder_without_agents_changes_nothing(root, tmp_path):
    write(tmp_path / "theirs/langgraph.json", "{")
    said = commonadk("adopt", root, "theirs", status=1).stderr
    assert "langgraph.json:1: its `graphs` cannot be read" in said and "no agent was found" in said
    assert not root.exists()
