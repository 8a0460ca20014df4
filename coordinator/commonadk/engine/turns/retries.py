"""What a turn does after a provider's fault: it takes a backup model, leaves out files, or waits."""

from commonadk.engine.context import RunContext
from commonadk.engine.state import files
from commonadk.engine.state.records import Thread
from commonadk_protocol import events
from commonadk_protocol.files import ids_in

from .backoff import Backoff, ProviderFault


class Retries:
    """A turn takes its models in order, and waits only once each has failed. Its next turn begins with the first."""

    def __init__(self, context: RunContext, thread: Thread) -> None:
        self._context, self._thread = context, thread
        self._backoff = Backoff(context.budget.limits.retry_for, context.recorder.notice, context.crew.is_offline)
        self._ruled_out: set[int] = set()  # models that would fail again
        self._passing: dict[int, ProviderFault] = {}  # the latest fault of each of the others

    def reset(self) -> None:
        """A model has replied."""
        self._backoff.reset()
        self._passing.clear()

    async def after(self, fault: ProviderFault) -> None:
        """Returns when the turn is to be tried again. Raises RunFailed if it is not."""
        context, thread = self._context, self._thread
        models = context.member(thread).first_model.choices
        present = min(thread.model, len(models) - 1)
        if fault.is_passing:
            self._passing[present] = fault
        left = [each for each in range(len(models)) if each not in self._ruled_out and each != present]
        if not (fault.is_passing or (fault.suits_a_backup and left)):
            return self._go_without_files(fault)
        if not fault.is_passing:
            self._ruled_out.add(present)
            self._passing.pop(present, None)
        if (chosen := next((each for each in left if each not in self._passing), None)) is None:
            chosen = min(self._passing, key=lambda each: (self._passing[each].retry_after or 0, each))
            await self._backoff.wait(self._passing[chosen])
            self._passing.clear()
        if chosen != present:
            context.run_state.change(thread, model=chosen, hides_files=False)
            cause, labels = fault.message.partition("\n")[0], (models[present].label, models[chosen].label)
            context.recorder.notice(f"{cause.removesuffix('.')}; going on with {labels[1]}")
            switch = {"from_model": labels[0], "to_model": labels[1], "error": cause.partition("): ")[2]}
            context.recorder.emit(events.ModelSwitched, thread=thread.number, agent_name=thread.agent, **switch)
        return None

    def _go_without_files(self, fault: ProviderFault) -> None:
        """Nothing tells beforehand which model takes which file, and a tool's picture must not fail a text model."""
        run_state = self._context.run_state
        needed = files.needed_by(run_state, self._thread)
        if self._thread.hides_files or all(each in needed for each in ids_in(*fault.files)):
            raise fault
        run_state.change(self._thread, hides_files=True)
        self._context.recorder.warn(f"{fault.message}; it goes on without the files that it does not need")
