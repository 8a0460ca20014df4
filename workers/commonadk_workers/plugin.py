"""All that a plugin's adapter may import from CommonADK. See docs/plugins.md."""

from commonadk_protocol.messages import Model, Usage

from .history import Message, PastCall
from .providers.anthropic_messages import client as anthropic_client
from .providers.gemini import client as gemini_client
from .providers.openai_chat import client as openai_client
from .providers.openai_chat import messages as chat_messages
from .providers.openai_responses import client as responses_client
from .turn import ModelCall, Tool, Turn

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
