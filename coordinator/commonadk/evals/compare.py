"""Runs cases on several runtimes or versions."""

import asyncio
import re
from collections import defaultdict
from dataclasses import asdict, dataclass, field

from commonadk.client.fleet import Fleet
from commonadk.client.options import NO_PINS, RunOptions
from commonadk.engine.state.result import RunResult
from commonadk.environments.requirements import name_of, version_in
from commonadk.environments.resolver import known_pins
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import CommonADKError, InvalidRequest
from commonadk.journal.archive import Archive
from commonadk.project.files.report import Report
from commonadk.project.placement.lockfile import read_lock
from commonadk.project.placement.placement import Placement, read_pins
from commonadk.project.project import Project
from commonadk.recordings import differences
from commonadk.recordings.export import recording_of
from commonadk.recordings.recording import Recording
from commonadk.terminal import print_notice

from .cases import Case
from .conversation import all_of, converse
from .effects import Effects, Guard
from .sides import Side, side_of


@dataclass(frozen=True)
class Choice:
    label: str
    placement: Placement
    packages: tuple[str, ...] = ()
    """Those whose versions are compared, if it is not the runtimes."""

    def sdk_version(self, agent: str) -> str | None:
        placement = self.placement
        agents = (
            [own[0] for own in placement.groups.values()] if self.packages else [agent] * placement.has_worker(agent)
        )
        recipes = [*map(placement.recipe, agents)]
        names = self.packages or [name for recipe in recipes if (name := recipe.runtime.distribution)]
        versions = (version_in(known_pins(recipe) or (), name) for name in names for recipe in recipes)
        return ", ".join(dict.fromkeys(filter(None, versions))) or None


@dataclass
class Comparison:
    """One turn of one case, on each choice."""

    name: str
    sides: list[Side] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    first: Recording | None = None
    """That of the first choice whose run began. The others' requests are compared with it."""


def choices_of(project: Project, targets: list[str], pins: list[str]) -> list[Choice]:
    """Raises unless every one is sound."""
    if not (targets[1:] or read_pins(pins)):
        raise InvalidRequest("give --target at least twice, or --pin")
    return _by_target(project, targets, pins) if targets[1:] else _by_pin(project, next(iter(targets), None), pins)


async def compare(
    fleet: Fleet,
    project: Project,
    cases: list[Case],
    choices: list[Choice],
    options: RunOptions,
    real_tools: bool,
    concurrency: int,
) -> list[Comparison]:
    """One choice after another, so that they do not share the machine."""
    archive, places = fleet.archive, asyncio.Semaphore(concurrency)
    effects = Effects(archive, real_tools)
    found = {
        case.name: [Comparison(case.name + f", turn {n + 1}" * bool(case.turns)) for n in range(len(case.conversation))]
        for case in cases
    }

    async def run(case: Case, choice: Choice) -> None:
        placement, guard, turns = choice.placement, Guard(effects, case), iter(found[case.name])
        placed = RunOptions(target=placement.target, everywhere=placement.everywhere, pins=[*placement.pins] or NO_PINS)
        agent, cause = case.agent or project.entry, "an earlier turn did not finish"
        try:
            async with places:
                async for result, _ in converse(fleet, case, lambda _: (options | placed, guard)):
                    _add(comparison := next(turns), choice.label, choice.sdk_version(agent), result, archive, project)
                    comparison.notes += (f"{choice.label}: {note}" for note in guard.notes)
                    guard.notes.clear()
                    # To approve two would repeat the effect, and only a plain prompt's first run has had no stand-in.
                    if (
                        result.status == "waiting"
                        and (choice is not choices[0] or cases[1:] or case.canned)
                        and not real_tools
                    ):
                        await fleet.runs.cancel(result.run_id or "")
                        comparison.sides[-1]["is_kept"] = False
                    if result.status != "finished":
                        break
        except CommonADKError as error:
            cause = str(error)
        for comparison in turns:
            comparison.sides.append(
                side_of(choice.label, choice.sdk_version(agent), RunResult(status="failed", error=cause), None)
            )

    async with fleet:
        for choice in choices:
            print_notice(f"running on {choice.label}")
            await all_of(run(case, choice) for case in cases)
    return [comparison for turns in found.values() for comparison in turns]


def _add(
    comparison: Comparison, label: str, version: str | None, result: RunResult, archive: Archive, project: Project
) -> None:
    stored = archive.read(result.run_id or "")
    comparison.sides.append(side := side_of(label, version, result, stored.run_state))
    if project.config.keep_requests:
        recording = recording_of(archive, project.root, [stored])
        comparison.first = comparison.first or recording
        found = differences.differences(comparison.first, recording)
        side["request_differences"] = [asdict(each) for each in found if each.kind == "requests"]


def _by_pin(project: Project, target: str | None, given: list[str]) -> list[Choice]:
    """The project as it is, and with these pins. Several versions of one package are compared with each other."""
    lock, by_name = read_lock(project.root, Report()), defaultdict[str, list[str]](list)
    for pin in (pin for each in given for pin in read_pins([each])):
        by_name[name_of(pin)].append(pin)
    if (repeated := [name for name, pins in by_name.items() if pins[1:]])[1:]:
        raise InvalidRequest(
            f"--pin has several versions of both {repeated[0]} and {repeated[1]}; compare one at a time"
        )
    shared = [pins[0] for pins in by_name.values() if not pins[1:]]
    sides = (
        [(pin, [*shared, pin]) for pin in by_name[repeated[0]]]
        if repeated
        else [("as it is", []), (", ".join(shared), shared)]
    )
    choices = [
        Choice(label, Placement(project, target, pins=pins, lock=lock), tuple(repeated or by_name))
        for label, pins in sides
    ]
    for choice in choices:
        choice.placement.check_agents()
        choice.placement.check(locked=False)
    return choices


def _by_target(project: Project, targets: list[str], given: list[str]) -> list[Choice]:
    lock, choices, unused = read_lock(project.root, Report()), [], set(shared := read_pins(given))
    for label in targets:
        name, *version = re.split("==|@", label, maxsplit=1)
        runtime = get_runtime(name.strip())
        if version and not runtime.distribution:
            raise InvalidRequest(f"{runtime.name} has no SDK, and so no version")
        plain = Placement(project, runtime.name, everywhere=True, lock=lock)
        plain.check_agents()
        pins = [pin for pin in shared if any(plain.locked(recipe).holds(name_of(pin)) for recipe in plain.groups)]
        unused.difference_update(pins)
        pins += [f"{runtime.distribution}=={number}" for number in version]
        choices.append(Choice(label, Placement(project, runtime.name, everywhere=True, pins=pins, lock=lock)))
    Placement(project, choices[0].placement.target, everywhere=True, pins=unused).check(locked=False)
    return choices
