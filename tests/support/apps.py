"""One agent with tools, as each SDK's users would write it."""

APPS = {
    "autogen": """
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
def agent():
    info = dict(family="unknown", function_calling=True, json_output=True, structured_output=True, vision=False)
    client = OpenAIChatCompletionClient(model=MODEL, model_info=info, temperature=0)
    return AssistantAgent("app", client, tools=TOOLS, system_message=SKILL, max_tool_iterations=9)
""",
    "crewai": """
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
llm = LLM(model=MODEL, provider="openai", temperature=0)
worker = Agent(role="app", goal=SKILL, backstory=SKILL, llm=llm, tools=[*map(tool, TOOLS)])
agent = Crew(agents=[worker], tasks=[Task(description="{task}", expected_output="An answer.", agent=worker)])
""",
    "google-adk": """
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
agent = LlmAgent(name="app", model=Gemini(model=MODEL), instruction=SKILL, tools=TOOLS)
""",
    "langgraph": """
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
agent = create_agent(ChatOpenAI(model=MODEL, temperature=0), TOOLS, system_prompt=SKILL)
""",
    "openai": """
from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, function_tool
from openai import AsyncOpenAI
model, settings = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI()), ModelSettings(temperature=0)
agent = Agent("app", model=model, model_settings=settings, instructions=SKILL, tools=[*map(function_tool, TOOLS)])
""",
}


def existing(runtime, code, tools, skill, model="gpt-4o"):
    """For `write_project`. `code` defines the functions that `tools` names."""
    app = f"{code}\nTOOLS, SKILL, MODEL = [{', '.join(tools)}], {skill!r}, {model!r}\n{APPS[runtime]}"
    return {"runtime": runtime, "entrypoint": "app:agent", "files": {"app.py": app}}
