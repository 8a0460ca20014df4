"""`commonadk.evaluate`: runs cases against a live model, a script or recordings, and checks them."""

import asyncio
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from commonadk import loop_thread
from commonadk.client.fleet import Fleet, script_address
from commonadk.client.options import RunOptions
from commonadk.client.stand_ins import StandIns
from commonadk.engine.state.own_secrets import secrets_of
from commonadk.errors import (
    FleetError,
    InvalidRequest,
    RunFailed,
)
from commonadk.journal.archive import StoredRun
from commonadk.project.files.writing import require_folder
from commonadk.project.loader import load_with_warnings
from commonadk.recordings.differences import as_text, differences
from commonadk.recordings.export import recording_of
from commonadk.recordings.file import find_files, read_recording, write_recording
from commonadk.recordings.recording import Recording, Verdict
from commonadk.recordings.replay import as_recorded, options_of
from commonadk.terminal import Notify, print_notice

from . import judge
from .canned import CasePlayer
from .cases import Case, Expect, Given, cases_of, chosen_cases
from .checks import Check, checks_of
from .conversation import all_of, converse
from .effects import Effects, Guard
from .fit import Fit
from .functions import function_of, problem_by
from .outcome import Outcome
from .recorded import file_names, recording_for
from .report import CaseResult, Evaluation, Try

if TYPE_CHECKING:
    from commonadk.scripted.server import ScriptedModel

Place = str | os.PathLike[str]


@dataclass(kw_only=True)
class Settings:
    """The flags of `commonadk eval`."""

    only: Iterable[str] | str = ()
    repeat: int = 1
    min_pass_rate: float = 1
    concurrency: int = 4
    real_tools: bool = False
    judge: str | None = None
    record: Place | None = None
    recordings: Iterable[Place] | Place = ()
    model: str | None = None
    timeout: float | None = None
    target: str | None = None
    pins: Iterable[str] = ()
    locked: bool = False
    scripted: "ScriptedModel | Place | None" = None
    on_notice: Notify = print_notice


def evaluate(project: Place, cases: Given, **settings: Any) -> Evaluation:
    """What `commonadk eval` does. `cases` is a file, or cases or mappings, and `settings` are its flags by name."""
    return loop_thread.wait(Evaluator(project, cases, Settings(**settings)).run())


class Evaluator:
    def __init__(self, folder: Place, cases: Given, settings: Settings) -> None:
        """Raises if anything is wrong that can be seen before a run."""
        self._settings, (self._project, _) = settings, load_with_warnings(folder)
        self._fit = Fit(self._project)
        every = cases_of(cases, self._fit.problems)
        self._file_names = file_names(every)
        self.cases = chosen_cases(every, settings.only)
        given = [settings.recordings] if isinstance(settings.recordings, str | os.PathLike) else settings.recordings
        self._recordings = {path: read_recording(path) for path in find_files(given)}
        self._check_settings()
        self._script = script_address(settings.scripted)
        placed: dict[str, Any] = {"target": settings.target, "pins": settings.pins, "locked": settings.locked}
        self._fleet = Fleet(folder, **placed, on_notice=settings.on_notice, temporary=bool(self._recordings))

    async def run(self, on_try: Callable[[Try], None] = lambda each: None) -> Evaluation:
        settings, places = self._settings, asyncio.Semaphore(self._settings.concurrency)

        async def once(case: Case, is_first: bool) -> Try:
            async with places:
                on_try(done := await self._try(case, is_first))
                return done

        async def result_of(case: Case) -> CaseResult:
            first = await once(case, is_first=True)  # whose tools' results the others get
            others = await all_of(once(case, is_first=False) for _ in range(settings.repeat - 1))
            return CaseResult(case.name, [first, *others], settings.min_pass_rate)

        async with self._fleet:
            self._archive = self._fleet.archive
            self._effects = Effects(self._archive, settings.real_tools)
            results = await all_of(map(result_of, self.cases))
        canned = {each.tool for case in self.cases for each in case.canned if not (self._recordings or settings.only)}
        for name in sorted(canned - self._effects.used_canned):
            settings.on_notice(f"warning: no call got the canned result of `{name}`")
        return Evaluation(self._project.config.name, results)

    def _check_settings(self) -> None:
        settings = self._settings
        if settings.repeat < 1 or settings.concurrency < 1 or not 0 < settings.min_pass_rate <= 1:
            raise InvalidRequest("repeat and concurrency must be 1 or more, and min_pass_rate over 0 and at most 1")
        if self._recordings and (settings.scripted or settings.model or settings.record or settings.real_tools):
            raise InvalidRequest("--recordings cannot go with --scripted, --model, --record or --real-tools")
        if settings.record and not self._project.config.keep_requests:
            raise InvalidRequest("--record needs the requests, and the project has `keep_requests: false`")
        if settings.record:
            require_folder(Path(settings.record).expanduser())

    async def _try(self, case: Case, is_first: bool) -> Try:
        done, guard, runs, players = Try(), Guard(self._effects, case), list[StoredRun](), list[CasePlayer]()
        recording, verdicts, has_ended_well = None, list[Verdict](), False

        def setup(index: int) -> tuple[RunOptions, StandIns]:
            options = RunOptions(timeout=self._settings.timeout)
            if not recording:
                return options | {"model": self._settings.model, "scripted": self._script}, guard
            if index >= len(recording.turns):
                raise InvalidRequest(f"its recording ends after turn {index}")
            players.append(CasePlayer(recording, turn := recording.turns[index], case))
            return options_of(recording, turn, self._settings.target) | options, players[-1]

        try:
            if self._recordings:
                recording = recording_for(case, self._file_names[case.name], self._recordings, self._project.root)
            async for result, unasked in converse(self._fleet, case, setup):
                runs.append(await asyncio.to_thread(self._archive.read, result.run_id or ""))
                done.outcomes.append(outcome := Outcome.of(result, runs[-1].run_state, self._project.config))
                if result.status == "waiting":
                    await self._fleet.runs.cancel(outcome.run_id)
                if recording:
                    outcome.seconds, outcome.run_id = recording.turns[len(runs) - 1].seconds, ""
                expect = case.conversation[len(runs) - 1].expect
                checks = await self._checks(case, expect, done.outcomes, recording, verdicts)
                if unasked and result.status == expect.status:
                    checks.append(Check("decisions", f"no person was asked for the last {unasked} of them"))
                turn, masked = f"turn {len(runs)}, " * bool(case.turns), secrets_of([runs[-1].run_state]).mask_within
                done.checks += (Check(turn + name, masked(problem)) for name, problem in checks)
                if result.status != expect.status:
                    break
            else:
                has_ended_well = True
        except (InvalidRequest, FleetError) as error:
            done.checks.append(Check("run", str(error)))
        done.notes = [*guard.notes]
        done.notes += [f"{name} got the result of another case's call" for name in guard.shared if not done.passed]
        if recording and runs:
            done.checks.append(await asyncio.to_thread(self._as_recorded, recording, runs, players))
        elif is_first and self._settings.record and has_ended_well:
            await asyncio.to_thread(self._record, case, runs, verdicts)
        elif is_first and self._settings.record:
            done.notes.append("it was not recorded, as it did not end as expected")
        return done

    def _as_recorded(self, recording: Recording, runs: list[StoredRun], players: list[CasePlayer]) -> Check:
        new = as_recorded(recording_of(self._archive, self._project.root, runs), recording)
        found = [as_text(differences(recording, new)), *(gap for each in players for gap in each.gaps)]
        return Check("recording", "\n".join(filter(None, ["the run differs from it", *found])) if any(found) else None)

    def _record(self, case: Case, runs: list[StoredRun], verdicts: list[Verdict]) -> None:
        recording = recording_of(self._archive, self._project.root, runs)
        recording.verdicts = verdicts
        write_recording(recording, Path(self._settings.record or "").expanduser() / self._file_names[case.name])

    async def _checks(
        self, case: Case, expect: Expect, outcomes: list[Outcome], recording: Recording | None, verdicts: list[Verdict]
    ) -> list[Check]:
        checks = [*checks_of(expect, outcomes[-1], self._fit.edges)]
        if outcomes[-1].status != expect.status:
            return checks
        for function in (function_of(given, case._folder) for given in expect.function):
            checks.append(Check(getattr(function, "__name__", "function"), await problem_by(function, outcomes[-1])))
        for criterion in expect.judge:
            try:
                verdicts.append(verdict := await self._verdict(case, criterion, outcomes, recording))
                checks.append(
                    Check("judge", None if verdict.passed else f"not true that {criterion!r}: {verdict.reason}")
                )
            except (InvalidRequest, FleetError, RunFailed) as error:
                checks.append(Check("judge", f"there is no verdict: {error}"))
        return checks

    async def _verdict(
        self, case: Case, criterion: str, outcomes: list[Outcome], recording: Recording | None
    ) -> Verdict:
        """A judge that is named by the flag is always a live one."""
        if model := self._settings.judge:
            return await judge.judge(self._fleet, self._project, model, None, criterion, outcomes)
        if not recording:
            return await judge.judge(self._fleet, self._project, case._judge, self._script, criterion, outcomes)
        wanted = criterion, judge.subject_of(outcomes)
        if verdict := next((each for each in recording.verdicts if (each.criterion, each.about) == wanted), None):
            return verdict
        raise InvalidRequest("the recording has none on this; record it again, or give --judge MODEL")
