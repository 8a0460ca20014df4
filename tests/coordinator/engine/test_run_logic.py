"""The run logic, under any order of replies, results, decisions, deaths and power cuts."""

import asyncio
import itertools
import json
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import commonadk
from commonadk.conformance.kit.ledger import CLERK
from commonadk.conformance.kit.projects import write_project
from commonadk.engine.crew.crew import Crew
from commonadk.engine.people.requests import pending
from commonadk.engine.run import Run
from commonadk.engine.state.recorder import Recorder
from commonadk.engine.state.records import ENDED, Start, ToolUse
from commonadk.engine.state.secrets import Secrets
from commonadk.project.placement.placement import Placement
from commonadk_protocol.clients import Decision
from support.simulation import Disk, Workers

OTHER = {"a": "b", "b": "a"}
KINDS = st.sampled_from(["pay", "pay", "wire", "peek", "ask_user", "delegate_to_", "delegate_to_", "transfer_to_"])
PICK = st.integers(0, 5)


def pick(items, number):
    return items[number % len(items)]


class Runs(RuleBasedStateMachine):
    def __init__(self, crew, seen):
        super().__init__()
        self.crew, self.seen = crew, seen
        self.loop, self.labels = asyncio.new_event_loop(), itertools.count()
        self.leaves, self.approved, self.faults = Counter(), set(), []
        self.take_over(("running", {("start", 0): Start(prompt="Go.")}))

    def take_over(self, state, decision=None):
        self.disk, self.workers = Disk(state), Workers(self.on_allowed, self.on_asked)
        self.run_state = self.disk.run_state
        run = Run(self.crew, self.workers, self.run_state, Recorder(self.run_state, Secrets()), checker=None)
        run.resume(decision) if self.run_state.threads else run.begin("a")
        self.task = self.loop.create_task(run.execute())
        self.breathe()

    def breathe(self):
        while self.loop._ready:
            self.loop.call_soon(self.loop.stop)
            self.loop.run_forever()
        if self.task.done():
            self.task.result()
            self.disk.write(synced=True)

    def on_allowed(self, name, arguments):
        self.leaves[name, arguments["what"]] += 1
        kept = [use for use in self.disk.synced[1].values() if isinstance(use, ToolUse) and use.state == "started"]
        if not any((use.tool, json.loads(use.arguments)) == (name, arguments) for use in kept):
            self.faults.append(f"{name} ran before its start was on disk")

    def on_asked(self, turn):
        kept = {(u.arguments, u.result) for u in self.disk.written[1].values() if isinstance(u, ToolUse)}
        for call in (call for entry in turn.history for call in getattr(entry, "calls", ())):
            if not call.result or (call.arguments, call.result) not in kept:
                self.faults.append(f"a model saw {call} before it was kept")

    def asking(self):
        return [turn for turn in self.workers.turns.values() if turn.is_asking]

    def allowed(self):
        return [(turn, index) for turn in self.workers.turns.values() for index in sorted(turn.allowed)]

    def new_call(self, kind, agent):
        field = {"ask_user": "question", "delegate_to_": "message"}.get(kind, "what")
        name = kind + OTHER[agent] if kind.endswith("_") else kind
        return name, {} if kind == "transfer_to_" else {field: f"n{next(self.labels)}"}

    @precondition(asking)
    @rule(which=PICK, kinds=st.lists(KINDS, min_size=1, max_size=3), again=st.booleans())
    def a_model_calls(self, which, kinds, again):
        turn = pick(self.asking(), which)
        past = [call for entry in turn.history for call in getattr(entry, "calls", ()) if again]
        repeats = {(c.name, c.arguments): None for c in past if c.result.startswith("Error: the outcome of")}
        calls = [(name, json.loads(arguments)) for name, arguments in repeats if arguments != "{}"]
        turn.reply(calls[-2:] + [self.new_call(kind, turn.agent) for kind in kinds])
        self.breathe()

    @precondition(lambda self: self.asking() and len(self.run_state.live_threads()) > 1)
    @rule(which=PICK)
    def a_model_answers(self, which):
        pick(self.asking(), which).reply([])
        self.breathe()

    @precondition(allowed)
    @rule(which=PICK)
    def a_function_returns(self, which):
        turn, index = pick(self.allowed(), which)
        turn.give_result(index)
        self.breathe()

    @precondition(lambda self: self.workers.turns and self.run_state.uses)
    @rule(which=PICK)
    def a_worker_dies(self, which):
        self.workers.kill(pick(list(self.workers.turns.values()), which).agent)
        self.breathe()
        self.disk.write(synced=True)  # a death that is forgotten in a power cut is covered by that rule

    @precondition(lambda self: not self.task.done() and self.run_state.uses)
    @rule(power_cut=st.booleans())
    def the_coordinator_dies(self, power_cut):
        state = self.disk.synced if power_cut else self.disk.written
        self.task.cancel()
        self.loop.run_until_complete(asyncio.wait([self.task]))
        self.take_over(state)

    @rule(is_quick=st.booleans())
    def the_disk_changes_pace(self, is_quick):
        self.disk.is_quick.set() if is_quick else self.disk.is_quick.clear()
        self.breathe()
        self.disk.write()

    @precondition(lambda self: self.run_state.status == "waiting")
    @rule(which=PICK, approved=st.booleans())
    def a_person_decides(self, which, approved):
        request = pick(pending(self.run_state.uses), which)
        if approved and request["kind"] == "approval":
            self.approved.add(request["arguments"]["what"])
        self.take_over(self.disk.synced, Decision(request=request["id"], approved=approved, text="So."))

    @invariant()
    def nothing_is_done_twice_or_unasked(self):
        assert self.faults == []
        assert [call for call, count in self.leaves.items() if count > 1 and call[0] != "peek"] == []
        assert {what for name, what in self.leaves if name == "wire"} <= self.approved
        tasks = [self.run_state.entries(thread)[0].text for thread in self.run_state.threads]
        assert len(tasks) == len(set(tasks))

    @invariant()
    def a_run_that_is_not_going_holds_no_worker(self):
        assert self.run_state.status == "running" or not self.workers.turns

    def teardown(self):
        """With no further trouble, every run reaches its end, and its events tell one story."""
        self.the_disk_changes_pace(is_quick=True)
        while self.run_state.status not in ENDED:
            if self.allowed():
                self.a_function_returns(0)
            elif self.asking():
                self.a_model_answers(0)
            else:
                assert self.run_state.status == "waiting", "the run is stuck"
                self.a_person_decides(0, approved=True)
        self.loop.close()
        self.nothing_is_done_twice_or_unasked()
        events, uses = Disk(self.disk.synced).run_state.events, self.run_state.uses
        kinds = Counter(event.kind for event in events)
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        assert (kinds["agent_started"], kinds["tool_call"]) == (kinds["agent_finished"], len(uses))
        assert not any(use.is_open for use in uses)
        assert events[-1].kind == "run_finished" or events[-1].error_type in ("WorkerFailed", "LimitExceeded")
        self.seen.update(state for use in uses for state in (use.state, use.decision, use.replay_of and "replayed"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_history_keeps_the_promises(root):
    edges = [(agent, kind, other) for agent, other in OTHER.items() for kind in ("delegate", "handoff")]
    project = commonadk.load(write_project(root, {"a": CLERK, "b": CLERK}, edges))
    crew, seen = Crew(Placement(project), {}), Counter()
    run_state_machine_as_test(lambda: Runs(crew, seen), settings=settings(stateful_step_count=40))
    assert all(seen[state] >= 10 for state in ("unknown", "approved", "denied", "answered", "replayed")), seen
