"""Workers and a journal in memory, which move only when a test says so."""

import asyncio
import contextlib
import copy
import json
from dataclasses import dataclass, field

from commonadk.engine.services import Line, WorkerLost
from commonadk.engine.state.run_state import RunState
from commonadk.journal.entries import key_of
from commonadk_protocol import messages as m


class Disk:
    """`written` outlasts a killed process, and `synced` a power cut. Each is a status and the records."""

    def __init__(self, state):
        status, records = copy.deepcopy(state)
        self.run_state = RunState("run", records.pop(("start", 0)), [records[key] for key in sorted(records)])
        self.run_state.status, self.run_state.store = status, self
        self.is_quick = asyncio.Event()
        self.is_quick.set()
        self.written = self.synced = state
        self._changed = {}

    def put(self, item, fields=None):
        if item is not None:
            self._changed[key_of(item)] = item

    async def saved(self, synced=False):
        await self.is_quick.wait()
        self.write(synced)

    def write(self, synced=False):
        changed, self._changed = self._changed, {}
        self.written = self.run_state.status, self.written[1] | copy.deepcopy(changed)
        self.synced = self.written if synced else self.synced


@dataclass(eq=False)
class Turn:
    number: int
    deliver: object
    agent: str
    history: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    """Of all its replies, as (name, arguments). Each one's position is its number."""
    is_asking: bool = False
    is_lone_call: bool = False
    is_holding: bool = False
    unanswered: set = field(default_factory=set)
    allowed: set = field(default_factory=set)

    def reply(self, calls):
        numbered = dict(enumerate(calls, len(self.calls)))
        self.is_asking, self.unanswered = False, set(numbered)
        self.calls += calls
        asked = [m.RequestedCall(call=n, name=name, arguments=json.dumps(args)) for n, (name, args) in numbered.items()]
        text = "" if calls else "Done."
        self.deliver(m.Replied(turn=self.number, agent=self.agent, text=text, calls=asked, duration_ms=1))
        for number in numbered:
            self.deliver(m.Invoke(turn=self.number, call=number))
        if not calls:
            self.deliver(m.Answered(turn=self.number, text=text))
            self.deliver(m.Ended(turn=self.number))

    def give_result(self, index):
        self.allowed.remove(index)
        self.deliver(m.Returned(turn=self.number, call=index, result="ok", duration_ms=1))
        if not self.is_lone_call:
            self.settle(index)

    def settle(self, index):
        self.unanswered.remove(index)
        if not self.unanswered:
            step = m.Continue(turn=self.number, agent=self.agent, call=0)
            self.deliver(m.Ended(turn=self.number) if self.is_holding else step)


class Workers:
    """`on_allowed(name, arguments)` hears of each leave to run a function, and `on_asked(turn)` of each model call."""

    def __init__(self, on_allowed, on_asked):
        self.turns = {}
        self._on_allowed, self._on_asked = on_allowed, on_asked
        self._spare = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def open(self, agents, number, deliver, alone):
        async with self._spare if alone else contextlib.nullcontext():
            self.turns[number] = Turn(number, deliver, agents[0])
            try:
                yield Line(self._send, "simulated")
            finally:
                self.turns.pop(number, None)

    def kill(self, agent):
        error, lost = WorkerLost("its worker died"), [turn for turn in self.turns.values() if turn.agent == agent]
        for turn in lost:
            self.turns.pop(turn.number).deliver(error)
        return lost

    def _send(self, order):
        if not (turn := self.turns.get(order.turn)):
            return False
        match order:
            case m.StartTurn() | m.Proceed():
                turn.is_asking, turn.history = True, getattr(order, "history", turn.history)
                self._on_asked(turn)
            case m.StartCall():
                turn.is_lone_call, turn.calls = True, [(order.function, json.loads(order.arguments))]
                self._allow(turn, 0)
            case m.Answer(result=None, held=False):
                self._allow(turn, order.call)
            case m.Answer():
                turn.is_holding |= order.held
                turn.settle(order.call)
        return True

    def _allow(self, turn, index):
        turn.allowed.add(index)
        self._on_allowed(*turn.calls[index])
