"""All of a fleet's workers: which serve which run, where they are, and when they have gone stale."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from commonadk_protocol.link import HEARTBEAT_SECONDS

from ..errors import FleetError, ValidationError
from ..project.config import WorkerSettings
from ..project.project import Project
from .lease import Lease
from .local import Local
from .log import FleetLog
from .sites import Site, Tell
from .spec import WorkerSpec
from .team import Needs, Team
from .worker import Worker

if TYPE_CHECKING:
    from .hosts.listener import Listener
    from .hosts.ray_placer import RayPlacer


class Pool:
    def __init__(self, address: str, log: FleetLog) -> None:
        self.hosts: Listener | None = None
        self.ray: RayPlacer | None = None
        self._log = log
        self._local = Local(address, log.write)
        self._teams: list[Team] = []
        self._logged: set[str] = set()

    def replicas_here(self, settings: WorkerSettings) -> int:
        """A fleet that no other machine can join needs one."""
        return 0 if self.ray else settings.replicas or int(not self.hosts)

    def width(self, runtime: str, settings: WorkerSettings) -> int:
        """How many replicas each of its teams has."""
        return max(self.replicas_here(settings) + len(self.hosts.offering(runtime) if self.hosts else ()), 1)

    @asynccontextmanager
    async def lease(
        self, specs: Mapping[str, WorkerSpec], tell: Tell, patience: float | None = None
    ) -> AsyncIterator[Lease]:
        """Start what these agents need, all at once, and raise unless every one of them can run.

        `patience` limits the wait for another machine to join.
        """
        async with self._held(specs, tell) as lease:
            await self._check(lease, list(specs), patience)
            yield lease

    async def prepare(self, specs: Mapping[str, WorkerSpec], tell: Tell, patience: float) -> None:
        """Until every replica is ready, apart from those of machines that will join by themselves."""
        async with self._held(specs, tell) as lease:
            ours = [agent for agent, team in lease.teams.items() if self.ray or self._local in self._sites(team)]
            await self._check(lease, ours, patience)
            for agent in ours:
                await lease.teams[agent].until_settled()

    def retire_unwanted(self, project: Project) -> None:
        for team in self._teams:
            team.retired |= bool(team.spec.suits and not team.spec.suits(project))
            team.settings = project.config.workers.get(team.spec.runtime.name) or WorkerSettings()
        self.restaff()

    def restaff(self) -> None:
        """After any change of what is wanted or of what there is."""
        if self.ray:  # first, so that no turn goes to an actor that is no longer wanted
            self.ray.want({team.spec.runtime.name: team.settings for team in self._teams})
        for team in self._teams:
            serving = team.serving
            team.retired |= bool(serving) and all(each.ended_at and each.site is self._local for each in serving)
            team.staff(() if team.retired and not team.users else self._sites(team))
        self._teams = [team for team in self._teams if team.supervisors or team.users or not team.retired]

    def tick(self) -> None:
        if self.hosts:
            self.hosts.tick()
            self._log_problems()
        for supervisor in [supervisor for team in self._teams for supervisor in team.supervisors]:
            supervisor.tick()
        self.restaff()
        for team in self._teams:
            if not team.serving:  # what it waits for may have come to nothing
                team.changed()

    def status(self) -> list[dict[str, Any]]:
        rows = [
            {
                "runtime": team.spec.runtime.name,
                "sdk_version": (worker := supervisor.worker) and worker.ready and worker.ready.sdk_version,
                "pid": worker and worker.pid,
                "host": supervisor.site.name,
                "state": "spare" if team.spare_of else "retiring" if team.retired else supervisor.state,
                "agents": team.spec.agents,
                "turns": len(worker.turns) if worker else 0,
                "problem": (problem := team.problem_of(supervisor)) and self._log.secrets.mask(problem),
            }
            for team in self._teams
            for supervisor in team.supervisors
        ]
        return sorted(
            rows, key=lambda r: (r["runtime"], r["state"] in ("retiring", "spare"), r["host"] or "", r["pid"] or 0)
        )

    async def close(self) -> None:
        teams, self._teams = self._teams, []
        tasks = [supervisor.task for team in teams for supervisor in team.supervisors]
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if self.hosts:  # first, or one that is cut off would be waited for
            self.hosts.close()
        await asyncio.gather(*tasks, *([self.ray.close()] if self.ray else []), return_exceptions=True)
        await self._local.close()

    @asynccontextmanager
    async def _held(self, specs: Mapping[str, WorkerSpec], tell: Tell) -> AsyncIterator[Lease]:
        distinct = {id(spec): spec for spec in specs.values()}  # a hash would go through all its agents
        held: set[Team] = set()

        def hold(team: Team) -> Team:
            if team not in held:
                held.add(team)
                team.users += 1
                team.listeners.append(tell)
                if not team.supervisors:
                    self.restaff()
            return team

        try:
            found = {key: hold(self._team(spec, tell)) for key, spec in distinct.items()}
            teams = {agent: found[id(spec)] for agent, spec in specs.items()}
            yield Lease(specs, teams, lambda usual: hold(self._spare(usual)))
        finally:
            for team in held:
                team.users -= 1
                team.listeners.remove(tell)
            if any(team.retired for team in held):
                self.restaff()

    def _team(self, spec: WorkerSpec, tell: Tell) -> Team:
        for team in self._teams:
            if team.retired or team.spec.role != spec.role:
                continue
            if not (change := _difference(team, spec)):
                if self.hosts and (old := [s for s in team.serving if s.worker and s.worker.has_old_files]):
                    for supervisor in old:
                        supervisor.drain()
                    self.restaff()
                return team
            team.retired = True
            tell(f"{spec.runtime.name}: restarting its worker, as {change} changed")
        return self._new_team(spec)

    def _spare(self, usual: Team) -> Team:
        """One more worker, for turns that may be what kills the others. It ends with the last run that used it."""
        for team in self._teams:
            if team.spare_of is usual and team.users and not any(each.ended_at for each in team.serving):
                return team
        spare = self._new_team(usual.spec)
        spare.spare_of, spare.retired, spare.settings = usual, True, usual.settings
        return spare

    def _new_team(self, spec: WorkerSpec) -> Team:
        self._teams.append(team := Team(spec, lambda site: Worker(spec, site.name, self._log), self.restaff))
        team.vacancy = partial(self._vacancy, spec.runtime.name)
        return team

    def _sites(self, team: Team) -> list[Site]:
        if not team.spec.travels:
            return [self._local]
        sites: list[Site] = [self._local] * self.replicas_here(team.settings)
        sites += self.hosts.offering(team.spec.runtime.name) if self.hosts else ()
        if usual := team.spare_of:
            sound = {each.site for each in usual.serving if each.has_started}
            needs = [names for own in team.spec.needs.values() for names in own]
            kept = [each.site for each in team.serving if each.site in sites]
            return kept or sorted(sites, key=lambda site: (len(site.lacks(needs)), site not in sound))[:1]
        return sites

    def _log_problems(self) -> None:
        replicas = ((team, each) for team in self._teams for each in team.serving if each.site.name)
        problems = {
            f"{each.site.name} gets no turn: {said}" for team, each in replicas if (said := team.problem_of(each))
        }
        for problem in sorted(problems - self._logged):
            self._log.write("network", problem)
        self._logged = problems

    def _vacancy(self, runtime: str) -> str:
        if self.ray:
            return self.ray.vacancy(runtime)
        return f"{runtime}: waiting for a `commonadk worker --runtime {runtime}` to join"

    async def _check(self, lease: Lease, agents: list[str], patience: float | None) -> None:
        problems: dict[str, None] = {}
        for agent in agents:
            team = lease.teams[agent]
            try:
                if not team.can_run(agent, needs := lease.specs[agent].needs):
                    await _until_ready(team, agent, needs, patience if self.hosts else None)
            except FleetError as error:
                team.retired |= bool(team.serving) and all(each.ended_at for each in team.serving)
                raise FleetError(f"agent {agent} ({team.spec.runtime.name}): {error}") from None
            except ValidationError as error:
                problems[self._log.secrets.mask(error.errors[0])] = None
                team.retired = True  # the fix may lie outside the files that are watched
        if problems:
            raise ValidationError(list(problems))


async def _until_ready(team: Team, agent: str, needs: Needs, patience: float | None) -> None:
    """A host that is building may take longer."""
    waiting, allowed = asyncio.create_task(team.ready_worker([agent], needs)), patience
    try:
        while not (await asyncio.wait([waiting], timeout=allowed))[0]:
            if not team.serving:
                raise FleetError(f"no worker joined within {patience:g} s; `commonadk logs` may say why")
            allowed = HEARTBEAT_SECONDS
        waiting.result()
    finally:
        waiting.cancel()


def _difference(team: Team, wanted: WorkerSpec) -> str | None:
    running = team.spec
    if running == wanted:
        changes = (each.worker.sources.changed() for each in team.supervisors if each.worker)
        return next(filter(None, changes), None)
    if running.recipe != wanted.recipe:
        return "its lock" if running.runtime is wanted.runtime else "its plugin"
    names = {name for name, _ in running.variables ^ wanted.variables} | (running.withheld ^ wanted.withheld)
    return ", ".join(sorted(names)) or "a list of tools, `configure` or `entrypoint`,"
