"""All that a plugin's adapter may import from CommonADK. See docs/guides/plugins.md."""

from commonadk_protocol.messages import Model, Usage

from .agent import Tool
from .gateway.reply import ModelCall
from .providers.clients import anthropic_client, gemini_client, openai_client
from .turns.history import Message, PastCall, chat_messages
from .turns.turn import Turn

responses_client = openai_client

__all__ = [
    "Message",
    "Model",
    "ModelCall",
    "PastCall",
    "Tool",
    "Turn",
    "Usage",
    "anthropic_client",
    "chat_messages",
    "gemini_client",
    "openai_client",
    "responses_client",
]
