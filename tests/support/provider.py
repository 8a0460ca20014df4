"""A scripted model that has faults, and is reached as a provider is."""

import contextlib

from commonadk import ScriptedModel
from commonadk.scripted.script import ScriptedReply

BROKEN = ScriptedReply(say="Half a reply", finish="broken")


class Provider(ScriptedModel):
    """`fault(request)` gives the step to play instead of the script's, if any. Scripts are by model name."""

    def __init__(self, *arguments, **options):
        self.fault = lambda request: None
        super().__init__(*arguments, **options)

    @property
    def variables(self):
        others = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), self.url)
        return {"OPENAI_BASE_URL": f"{self.url}/v1", **others}

    @contextlib.contextmanager
    def _answering(self, request):
        if step := self.fault(request):
            self.requests += [request] * self._keep_requests
            yield step
        else:
            with super()._answering(request) as step:
                yield step
