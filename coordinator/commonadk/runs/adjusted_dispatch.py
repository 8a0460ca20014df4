"""A turn whose SDK options the user has set. A call is recorded when the SDK asks for it, not when the model does.

Between the two, the user's middleware may refuse or change it, and nothing may get round that.
"""

from commonadk_protocol import messages as m
from commonadk_protocol.conversation import parse_arguments

from .calls import Calls
from .dispatch import TurnDispatch
from .recorder import Outcome
from .records import Message, Thread
from .stage import Place, Stage
from .tries import Tries


class AdjustedDispatch(TurnDispatch):
    def __init__(self, stage: Stage, thread: Thread, calls: Calls, tries: Tries) -> None:
        super().__init__(stage, thread, calls, tries)
        self._text = ""
        self._reply: Message | None = None

    async def _begin(self) -> None:
        pass

    def _keep_reply(self, reply: m.Replied) -> None:
        self._text, self._reply = reply.text, None

    async def _handle(self, report: m.TurnReport) -> bool:
        if not await super()._handle(report):
            return False
        name = self._member.name
        match report:
            case m.Ask(tool=None):
                if self._calls.first_handoff or (not self._progress.open_uses(self._thread) and self._is_outdated()):
                    return False
                await self._before_model(Place.of(self._thread))
                self._send(m.Answer(turn=self._number, call=report.call))
            case m.Ask(tool=str(tool)):
                self._reply = self._reply or self._progress.say(self._thread, "assistant", self._text)
                use = self._uses[report.call] = self._calls.add(name, self._reply, tool, report.arguments)
                if use.state == "waiting" or self.alone or self._tries.tools_alone:
                    self._is_held = True
                else:
                    self._invoke(use, report.call)
            case m.Ran():
                self.ran_own_tools |= report.tool not in self._member.tools
                label = own.label if (own := self._member.tools.get(report.tool)) else report.tool
                arguments = parse_arguments(report.arguments)
                self._recorder.called(name, label, arguments, Outcome(report.result), thread=self._thread.number)
            case m.Warned():
                self._recorder.warn(report.text)
            case m.Answered() if not self._calls.first_handoff:
                self._progress.say(self._thread, "assistant", report.text)
        return True
