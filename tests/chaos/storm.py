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
from pathlib import Path

import psutil

from commonadk import Fleet
from commonadk.project.state_folder import StateFolder
from commonadk.scripted.script import ScriptedReply
from support.provider import BROKEN, Provider

from .audit import audit
from .crew import NEVER_APPROVED, write_crew

# Dealt in a seeded order. A pause is SIGSTOP and then SIGCONT; a freeze is SIGSTOP alone.
# A helper is a worker's reaper, or the fork server that it was forked from.
_DECK = [("worker", "kill")] * 9 + [("helper", "kill")] * 2 + [("coordinator", "kill")]
_DECK += [("worker", "pause"), ("worker", "freeze"), ("helper", "freeze"), ("coordinator", "pause")]
_FAULTS = {
    "outage": (ScriptedReply(error=503), 5),
    "drop": (BROKEN, 0),
    "refusal": (ScriptedReply(error=401), 0),
}  # and their seconds
_STALLED_SECONDS = 300
_FLEET_WENT = ("coordinator has", "shut down", "shutting down")
_FAILURES = ("answered 401", "the run timed out")


class Storm:
    def __init__(self, folder, runtimes, seed, clients, islands=False):
        self._root, script = write_crew(folder, runtimes, islands)
        self._provider = Provider(script, keep_requests=False)
        self._ledger = folder / "ledger"
        self._ledger.touch()
        self._runtimes, self._clients = runtimes, clients
        self._random = random.Random(seed)
        self._mark = uuid.uuid4().hex
        self._is_up, self._is_over = asyncio.Event(), False
        self._numbers = itertools.count()
        self._jobs, self._signals, self._counts = {}, Counter(), Counter()

    async def rage(self, kills):
        """Until that many SIGKILLs have been sent. Returns the figures."""
        began = time.monotonic()
        try:
            await self._up()
            async with asyncio.TaskGroup() as clients:
                for _ in range(self._clients):
                    clients.create_task(self._work())
                await self._send_signals(kills)
                self._is_over = True
        finally:
            await self._command("down")
            self._provider.close()
            with contextlib.suppress(TimeoutError):
                await _until(lambda: not self._processes(), seconds=10)
        runs = Fleet(self._root).runs
        shown = [await runs.show(run["run_id"]) for run in await runs.list()]
        return {
            "seconds": round(time.monotonic() - began),
            "signals": dict(sorted(self._signals.items())),
            **self._counts,
            **audit(self._jobs, shown, self._ledger.read_text().splitlines()),
            "processes_left": [process.info["cmdline"] for process in self._processes()],
        }

    async def _send_signals(self, kills):
        def deal():
            yield "coordinator", "freeze"  # it is slow, so it comes in fewer rounds
            for _ in range(4):
                yield from (("provider", how) for how in _FAULTS)
                yield from self._random.sample(_DECK, len(_DECK))

        for whom, how in itertools.chain.from_iterable(iter(deal, None)):
            size = self._ledger.stat().st_size
            await _until(lambda size=size: self._ledger.stat().st_size > size)  # so that it falls on a fleet at work
            await asyncio.sleep(self._random.uniform(0, 0.6))
            if whom == "provider":
                await self._fail_provider(how)
                continue
            runtime, pause = self._random.choice(self._runtimes), self._random.uniform(0.1, 3)
            victim = await _until(lambda whom=whom, runtime=runtime: self._victim(whom, runtime))
            if takes_fleet := whom == "coordinator" and how != "pause":
                self._is_up.clear()
            try:
                victim.send_signal(signal.SIGKILL if how == "kill" else signal.SIGSTOP)
                self._signals[f"{how} {runtime if whom == 'worker' else whom}"] += 1
                kills -= how == "kill"
                if how == "pause":
                    await asyncio.sleep(pause)
                    victim.resume()
            except psutil.NoSuchProcess:
                pass
            if takes_fleet:
                await self._replace_fleet(how)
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

    async def _replace_fleet(self, how):
        if how == "freeze":  # until every client has given up on it
            await _until(lambda: not any({"run", "runs"} & {*p.info["cmdline"]} for p in self._processes()))
            await self._command("down")
        await _until(lambda: not StateFolder(self._root).running())
        await self._up()

    async def _up(self):
        assert (said := await self._command("up", "-d"))[0] == 0, said
        self._is_up.set()

    def _victim(self, whom, runtime):
        def fits(command):
            if whom == "coordinator":
                return "commonadk.server.daemon" in command and "shared" in command
            return Path(command[0]).parent.parent.name.startswith(f"{runtime}-") and "boot.py" in " ".join(command[2:3])

        def is_wanted(process):
            """A worker has the command line of its reaper and its fork server, each of which leads a session."""
            with contextlib.suppress(OSError):
                return whom == "coordinator" or (os.getsid(process.pid) == process.pid) == (whom == "helper")
            return False

        found = [process for process in self._processes() if fits(process.info["cmdline"] or [""])]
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
        result, runs = await self._result(*start), Fleet(self._root).runs
        while result["status"] != "finished":
            if result["requests"]:
                result = await self._decide(result["run_id"], result["requests"][0], approve=number % 5 != 4)
            elif cause := next((word for word in _FLEET_WENT + _FAILURES if word in result["error"]), None):
                await self._is_up.wait()  # the coordinator may have died between keeping the run and saying so
                run_id = result["run_id"] or next((r["run_id"] for r in await runs.list() if r["prompt"] == job), None)
                self._counts["resumes_after_a_failure" if cause in _FAILURES else "resumes"] += bool(run_id)
                result = await (self._result("runs resume", run_id) if run_id else self._result(*start))
            else:
                break
        return result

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
        await self._is_up.wait()
        async with asyncio.timeout(_STALLED_SECONDS):
            _, printed, said = await self._command(*arguments, "--json")
        assert printed, said
        return json.loads(printed)

    async def _command(self, name, *arguments):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "commonadk", *name.split(), self._root, *arguments),
            env=os.environ | self._provider.variables | {"LEDGER": str(self._ledger), "CHAOS_MARK": self._mark},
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
