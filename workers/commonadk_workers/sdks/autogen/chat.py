"""AutoGen's client for chat completions, made to read the streams of compatible servers."""

import json
from collections.abc import AsyncGenerator
from typing import Any

from autogen_ext.models.openai import BaseOpenAIChatCompletionClient

from commonadk_workers.gateway.reply import text_of


class ChatClient(BaseOpenAIChatCompletionClient):
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, include_name_in_message=False, **named)
        # Private, but otherwise AutoGen warns whenever a reply names a model snapshot that differs from its table's.
        self._resolved_model = None

    async def _create_stream_chunks(self, *args: Any, **named: Any) -> AsyncGenerator[Any, None]:
        """Normalise the chunks of a stream, in a private method.

        AutoGen raises on content that is a list and on arguments that are an object, and drops a call whose chunk has
        text.
        """
        async for chunk in super()._create_stream_chunks(*args, **named):
            if chunk.choices and (delta := chunk.choices[0].delta):
                if isinstance(delta.content, list):
                    delta.content = text_of(delta.content)
                for call in delta.tool_calls or ():
                    if call.function and isinstance(call.function.arguments, dict):
                        call.function.arguments = json.dumps(call.function.arguments)
                if delta.content and delta.tool_calls:
                    yield chunk
                    delta.content = None
            yield chunk
