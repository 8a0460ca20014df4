"""Permits the model calls of one turn or function, turns them into events, and charges them to the run's budget."""

from collections.abc import Callable

from commonadk.engine.context import RunContext
from commonadk.engine.crew.crew import Member
from commonadk.engine.state.recorder import speaker
from commonadk.engine.state.records import Thread
from commonadk.engine.state.traffic import TrafficEntry
from commonadk.project.models.resolution import label_of
from commonadk_protocol import events, replies
from commonadk_protocol import messages as m

from .allowance import why_used_up
from .budget import LimitExceeded, needs_price
from .prices import cost_usd, has_price


class Meter:
    def __init__(self, context: RunContext, thread: Thread, worker: str) -> None:
        self._context = context
        self._thread = thread
        self._worker = worker
        self._permitted: list[list[str]] = []  # this meter's entries in `thread.asking`
        self._first: list[str] | None = None  # the call permitted in advance, which may go to another model

    async def permit(self, asked: m.Continue | None = None) -> None:
        """Count a model call and save the run, so that a model sees no result that the journal lacks.

        Without `asked`, this permits the first call of a turn in advance.
        """
        self._context.budget.model_call(tuple(self._thread.path))
        member = self._context.member(self._thread)
        self._permitted.append(call := [member.name, self.label(asked) if asked else member.model.label])
        self._first = self._first if asked else call
        self._context.run_state.change(self._thread, asking=[*self._thread.asking, call])
        await self._context.run_state.store.saved()
        user = start.user if (start := self._context.run_state.start).served else None
        if user and (refusal := await self._over_allowance(user, member, call[1] if asked else None)):
            self._close(call)
            self._context.budget.refund(1)
            raise LimitExceeded(refusal)

    async def _over_allowance(self, user: str, member: Member, model: str | None) -> str | None:
        """The journal has what all the user's runs have spent, on any coordinator. `model` is the request's own."""
        allowance = member.config.user_limits.of(user)
        if allowance.cost_usd_per_day and not member.is_scripted:
            if model and not has_price(member.config, model):
                return needs_price("cost_usd_per_day", model)
            if unpriced := member.unpriced() or self._context.budget.unpriced:
                return needs_price("cost_usd_per_day", unpriced)
        return why_used_up(user, allowance, await self._context.run_state.store.spent_today(user))

    async def take(self, report: m.ModelReport, send: Callable[[m.Proceed], object]) -> None:
        match report:
            case m.Continue():
                await self.permit(report)
                send(m.Proceed(turn=report.turn, call=report.call))
            case m.Sent():
                self._sent(report, send)
            case m.Received():
                self._context.traffic.received(
                    (report.turn, report.call), report.status, report.reply, report.unchecked
                )
            case m.Replied():
                self._replied(report)
            case m.Unanswered():
                self._close(call := [report.agent, self.label(report)])
                if report.billable:
                    self._context.recorder.of_unknown_cost(self._thread, *call)

    def _sent(self, sent: m.Sent, send: Callable[[m.Proceed], object]) -> None:
        async def play() -> None:
            offered = replies.Offer(
                "model", agent, sent.format, sent.request, path=sent.path, is_streamed=sent.is_streamed
            )
            given = await context.offer(offered)
            assert given and given.played, "an offline run's client has a reply for every request"
            send(m.Proceed(turn=sent.turn, call=sent.call, played=given.played))

        context, agent = self._context, speaker(self._context.member(self._thread, sent.agent).name, sent.part)
        about = sent.model_dump(include={"request", "format", "is_of_tool"})
        entry = TrafficEntry(kind="model", agent=agent, thread=self._thread.number, name=self.label(sent), **about)
        context.traffic.sent((sent.turn, sent.call), entry)
        if context.crew.is_offline:
            context.errand(play())

    def _replied(self, reply: m.Replied) -> None:
        context, member, label = self._context, self._context.member(self._thread, reply.agent), self.label(reply)
        self._close([reply.agent, label])
        usage = reply.usage
        is_priced = not member.is_scripted or member.config.limits.max_cost_usd
        cost = cost_usd(member.config, label, usage) if usage and is_priced else None
        context.budget.charge(usage.prompt_tokens + usage.completion_tokens if usage else 0, cost or 0)
        if usage is None and context.budget.counts_usage:
            context.recorder.warn(f"{label} reported no usage, so `limits:` cannot count it")
        elif usage and cost is None:
            context.budget.unpriced = label
        context.recorder.emit(
            events.LLMCall,
            agent_name=speaker(member.name, reply.part),
            model=label,
            prompt_tokens=usage and usage.prompt_tokens,
            completion_tokens=usage and usage.completion_tokens,
            total_tokens=usage and usage.prompt_tokens + usage.completion_tokens,
            cost_usd=None if member.is_scripted else cost,  # still charged to the budget, so a script can test a limit
            scripted=member.is_scripted,
            duration_ms=reply.duration_ms,
            thread=self._thread.number,
            worker=self._worker,
        )

    def close(self, were_made: bool) -> None:
        """Close the permitted calls that were never reported: of unknown cost if `were_made`, else refunded."""
        for call in list(self._permitted):
            self._close(call)
            if were_made:
                self._context.recorder.of_unknown_cost(self._thread, *call)
            else:
                self._context.budget.refund(1)

    def label(self, call: m.OfModelCall) -> str:
        member = self._context.member(self._thread, call.agent)
        if call.model is None:
            return member.model.label
        return label_of(call.model, call.url, member.model, member.config, self._context.crew.variables)

    def _close(self, call: list[str]) -> None:
        if call not in self._permitted and self._first:
            call = self._first
        if call == self._first:
            self._first = None
        if call in self._permitted:
            self._permitted.remove(call)
            if call in (asking := list(self._thread.asking)):  # the loss of a worker may have cleared it
                asking.remove(call)
                self._context.run_state.change(self._thread, asking=asking)
