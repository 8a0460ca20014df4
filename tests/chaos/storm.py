"""Clients that carry jobs through, as a script would, while signals fall on the fleet and its provider has faults."""

import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import sys
import time
import uuid
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

from commonadk import Fleet
from commonadk.conformance.kit.waiting import is_gone
from commonadk.journal.storage.interface import GRACE_SECONDS, LEASE_SECONDS
from commonadk.project.state_folder import StateFolder
from commonadk.scripted.script import ScriptedReply
from support.provider import BROKEN, Provider

from .audit import audit
from .crew import NEVER_APPROVED, write_crew

# Dealt in a seeded order. A pause is SIGSTOP and then SIGCONT; a freeze is SIGSTOP alone.
# A helper is a worker's reaper, or the fork server that it was forked from.
_DECK = [("worker", "kill")] * 9 + [("helper", "kill")] * 2 + [("coordinator", "kill")]
_DECK += [("worker", "pause"), ("worker", "freeze"), ("helper", "freeze"), ("coordinator", "pause")]
_WITH_A_DATABASE = [("database", "restart"), ("database", "crash"), ("coordinator", "drain"), ("coordinator", "kill")]
_FAULTS = {
    "outage": (ScriptedReply(error=503), 5),
    "drop": (BROKEN, 0),
    "refusal": (ScriptedReply(error=401), 0),
}  # and their seconds
_STALLED_SECONDS = 300
_FLEET_WENT = ("coordinator has", "shut down", "shutting down", "cannot be reached", "another coordinator")
_FAILURES = ("answered 401", "the run timed out")


class Storm:
    """With a `database` there are three coordinators. Each command goes to any, and every other job is detached."""

    def __init__(self, folder, runtimes, seed, clients, islands=False, database=None):
        self._root, script = write_crew(folder, runtimes, islands)
        self._provider = Provider(script, keep_requests=False)
        self._ledger = folder / "ledger"
        self._ledger.touch()
        self._runtimes, self._clients, self._database = runtimes, clients, database
        self._random = random.Random(seed)
        self._mark = uuid.uuid4().hex
        self._machines = [str(folder / f"machine-{number}") for number in range(3)] if database else [""]
        self._up, self._is_over = set(), False
        self._numbers = itertools.count()
        self._jobs, self._signals, self._counts = {}, Counter(), Counter()
        if database:
            (folder / ".env").write_text(f"COMMONADK_JOURNAL={database.url()}\n")
        self._runs = Fleet(self._root).runs

    async def rage(self, kills):
        """Until that many SIGKILLs have been sent. Returns the figures."""
        began = time.monotonic()
        try:
            await asyncio.gather(*map(self._start, self._machines), self._runs.list())
            async with asyncio.TaskGroup() as clients:
                for _ in range(self._clients):
                    clients.create_task(self._work())
                await self._send_signals(kills)
                self._is_over = True
        finally:
            for machine in self._machines:
                await self._command(machine, "down", "--drain", "0")
            self._provider.close()
            with contextlib.suppress(TimeoutError):
                await _until(lambda: not self._processes(), seconds=10)
        shown = [await self._runs.show(run["run_id"]) for run in await self._runs.list()]
        logs = (StateFolder(self._root, machine).log for machine in self._machines)
        return {
            "seconds": round(time.monotonic() - began),
            "signals": dict(sorted(self._signals.items())),
            **self._counts,
            "takeovers": sum(
                path.read_text().count("| taking run") for log in logs for path in log.parent.glob("*.log*")
            ),
            **audit(self._jobs, shown, self._ledger.read_text().splitlines()),
            "processes_left": [process.info["cmdline"] for process in self._processes()],
        }

    async def _send_signals(self, kills):
        def deal():
            yield "coordinator", "freeze"  # it is slow, so it comes in fewer rounds
            deck = _DECK + _WITH_A_DATABASE * bool(self._database)
            for _ in range(4):
                yield from (("provider", how) for how in _FAULTS)
                yield from self._random.sample(deck, len(deck))

        for whom, how in itertools.chain.from_iterable(iter(deal, None)):
            size = self._ledger.stat().st_size
            await _until(lambda size=size: self._ledger.stat().st_size > size)  # so that it falls on a fleet at work
            await asyncio.sleep(self._random.uniform(0, 0.6))
            if whom == "provider":
                await self._fail_provider(how)
                continue
            runtime, pause = self._random.choice(self._runtimes), self._random.uniform(0.1, 3)
            if whom == "database":
                await asyncio.to_thread(self._database.stop, crash=how == "crash")
                await asyncio.sleep(pause)
                await asyncio.to_thread(self._database.start)
                self._signals[f"{how} database"] += 1
                continue
            machine = self._random.choice(self._machines)
            victim = await _until(partial(self._victim, whom, runtime, machine))
            if takes_fleet := whom == "coordinator" and how != "pause":
                self._up.discard(machine)
            try:
                victim.send_signal({"kill": signal.SIGKILL, "drain": 0}.get(how, signal.SIGSTOP))
                self._signals[f"{how} {runtime if whom == 'worker' else whom}"] += 1
                kills -= how == "kill"
                if how == "pause":
                    await asyncio.sleep(pause)
                    victim.resume()
            except psutil.NoSuchProcess:
                pass
            if takes_fleet:
                await self._replace_fleet(machine, victim, how)
            if not kills:
                return

    async def _fail_provider(self, how):
        """For one request at least. A delegate gets no refusal, which would be a result and change its job."""
        (step, seconds), hit = _FAULTS[how], []

        def fault(request):
            if how != "refusal" or not request.agent.endswith("helper"):
                hit.append(request.agent)
                return step
            return None

        self._provider.fault = fault
        await _until(lambda: hit)
        await asyncio.sleep(seconds)
        self._provider.fault = lambda request: None
        self._signals[f"{how} provider"] += 1

    async def _replace_fleet(self, machine, coordinator, how):
        def has_clients():
            mine = (p for p in self._processes() if p.info["environ"].get("COMMONADK_STATE_DIR") == machine)
            return any({"run", "runs"} & {*process.info["cmdline"]} for process in mine)

        if how == "freeze":
            await _until(lambda: not has_clients())  # until every one has given up on it
        if how == "freeze" and self._database:  # it wakes to find that others have its runs
            await asyncio.sleep(LEASE_SECONDS + GRACE_SECONDS)
            coordinator.resume()
        else:
            if how != "kill":
                await self._command(machine, "down", "--drain", "4")
            await _until(lambda: is_gone(coordinator.pid))
        await self._start(machine)

    async def _start(self, machine):
        assert (said := await self._command(machine, "up", "-d"))[0] == 0, said
        self._up.add(machine)

    def _victim(self, whom, runtime, machine):
        def fits(process):
            command = process.info["cmdline"] or [""]
            if whom == "coordinator":
                is_there = process.info["environ"].get("COMMONADK_STATE_DIR") == machine
                return is_there and "commonadk.server.daemon" in command and "shared" in command
            return Path(command[0]).parent.parent.name.startswith(f"{runtime}-") and "boot.py" in " ".join(command[2:3])

        def is_wanted(process):
            """A worker has the command line of its reaper and its fork server, each of which leads a session."""
            with contextlib.suppress(OSError):
                return whom == "coordinator" or (os.getsid(process.pid) == process.pid) == (whom == "helper")
            return False

        found = filter(fits, self._processes())
        return self._random.choice([*filter(is_wanted, found)] or [None])

    def _processes(self):
        every = psutil.process_iter(["environ", "cmdline"])
        return [p for p in every if (p.info["environ"] or {}).get("CHAOS_MARK") == self._mark]

    async def _work(self):
        while not self._is_over:
            number = next(self._numbers)
            job, lead = f"job-{number}", f"{self._runtimes[number % len(self._runtimes)]}-lead"
            self._jobs[job] = await self._carry_through(job, lead, number)

    async def _carry_through(self, job, lead, number):
        start = "run", job, "--agent", lead, "--session", job, *["--timeout", "8"] * (number % 5 in (1, 2))
        is_detached = self._database and number % 2
        result, runs = await self._result(*start, *["--detach"] * bool(is_detached)), self._runs
        while result["status"] != "finished":
            if result["status"] == "running":
                result = await self._left_alone(result["run_id"])
            elif result["requests"]:
                result = await self._decide(result["run_id"], result["requests"][0], approve=number % 5 != 4)
            elif cause := next((word for word in _FLEET_WENT + _FAILURES if word in result["error"]), None):
                await _until(lambda: self._up)  # the coordinator may have died between keeping the run and saying so
                run_id = result["run_id"] or next((r["run_id"] for r in await runs.list() if r["prompt"] == job), None)
                if is_detached and run_id and cause in _FLEET_WENT:
                    result = await self._left_alone(run_id)
                    continue
                self._counts["resumes_after_a_failure" if cause in _FAILURES else "resumes"] += bool(run_id)
                result = await (self._result("runs resume", run_id) if run_id else self._result(*start))
            else:
                break
        return result

    async def _left_alone(self, run_id):
        """No client resumes a detached run: coordinators must."""
        async with asyncio.timeout(_STALLED_SECONDS):
            while (run := await self._runs.show(run_id))["status"] in ("running", "interrupted"):
                await asyncio.sleep(0.3)
        return run

    async def _decide(self, run_id, request, approve):
        """An approval is given three times: with the request's name, again, and without it."""
        named = run_id, "--request", request["id"]
        if request["kind"] == "question":
            return await self._result("runs answer", *named, "yes")
        if not approve or request["arguments"]["what"].endswith(NEVER_APPROVED):
            return await self._result("runs deny", *named)
        if (result := await self._result("runs approve", *named))["requests"]:
            for again in named, named[:1]:
                assert (await self._result("runs approve", *again))["status"] == "failed"
                self._counts["commands_repeated"] += 1
        return result

    async def _result(self, *arguments):
        machine = self._random.choice(sorted(await _until(lambda: self._up)))
        async with asyncio.timeout(_STALLED_SECONDS):
            _, printed, said = await self._command(machine, *arguments, "--json")
        assert printed, said
        return json.loads(printed)

    async def _command(self, machine, name, *arguments):
        own = {"LEDGER": str(self._ledger), "CHAOS_MARK": self._mark, "COMMONADK_STATE_DIR": machine}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "commonadk", *name.split(), self._root, *arguments),
            env=os.environ | self._provider.variables | own,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        printed, said = await process.communicate()
        return process.returncode, printed.decode(), said.decode()


async def _until(condition, seconds=_STALLED_SECONDS):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.05)
    return value
