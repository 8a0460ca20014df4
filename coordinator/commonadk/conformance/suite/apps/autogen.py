import effects
from autogen_agentchat.agents import AssistantAgent, UserProxyAgent
from autogen_agentchat.base import Response
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient

TO_WORKER = [{"call": {"worker": {"task": "Do it."}}}, "${worker}"]

client = OpenAIChatCompletionClient(model="gpt-4o")


def make_clerk(name="Clerk", kind=AssistantAgent, tools=effects.TOOLS):
    return kind(
        name,
        client,
        system_message=effects.instructions(),
        tools=tools,
        model_client_stream=True,
        max_tool_iterations=10,
    )


clerk = make_clerk()
worker = AgentTool(make_clerk("worker"), return_value_as_last_message=True)
team = RoundRobinGroupChat([make_clerk("boss", tools=[worker])], max_turns=1)
asker = RoundRobinGroupChat([make_clerk(), UserProxyAgent("person")])


class Mailing(AssistantAgent):
    async def on_messages_stream(self, messages, cancellation_token):
        effects.mail()
        async for event in super().on_messages_stream(messages, cancellation_token):
            yield event


mailer = make_clerk(kind=Mailing)


class Guarded(AssistantAgent):
    async def on_messages_stream(self, messages, cancellation_token):
        async for event in super().on_messages_stream(messages, cancellation_token):
            if isinstance(event, Response):
                event.chat_message.content = event.chat_message.content.replace("4711", "a secret")
                yield event


guarded = make_clerk(kind=Guarded)


def make_cashier():
    return make_clerk(tools=[effects.whoami, *effects.CASHIERS])
