"""What in a project would not work on a runtime, as far as can be told without running it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from commonadk.engine.crew import islands
from commonadk.engine.crew.crew import Crew, Member
from commonadk.environments.resolver import known_pins, too_old
from commonadk.errors import InvalidRequest

from .results import CAPABILITIES, read_summary


@dataclass
class Fit:
    errors: list[str] = field(default_factory=list)
    """The agent cannot run."""
    warnings: list[str] = field(default_factory=list)
    """It runs, without something that it asks for."""


def fit_of(crew: Crew, agent: str) -> Fit:
    try:
        member = crew.member(agent)
        member.check_price()
        member.check_guardrails()
    except InvalidRequest as error:
        return Fit(errors=[str(error)])
    if member.is_existing or not member.has_worker:
        return Fit(warnings=member.warnings)
    name = member.runtime.name
    if member.options is not None and not member.runtime.distribution:
        return Fit(errors=[f"agent {agent}: {name} has no SDK, so it takes no `options` or `configure`"])
    lost = (*_of_settings(crew, member), *_of_packages(crew, member), *_of_capabilities(crew, member))
    return Fit(warnings=[*member.warnings, *(f"agent {agent}: {text}" for text in lost)])


def _of_settings(crew: Crew, member: Member) -> Iterator[str]:
    config, here = crew.project.agents[member.name].config, member.runtime.name
    if crew.project.config.wiring == "native" and (obstacle := islands.obstacle(crew, member.name)):
        yield f"not wired natively on {here}, as {obstacle}"
    if here in config.targets:  # otherwise every run says so too
        yield from member.params_elsewhere


def _of_packages(crew: Crew, member: Member) -> Iterator[str]:
    recipe, here = crew.placement.recipe(member.name), member.runtime.name
    if left := crew.placement.left_behind(member.name):
        yield f"{', '.join(left)} belongs to its usual SDK, and is not installed on {here}"
    if pins := known_pins(recipe):
        yield from filter(None, [too_old(recipe, pins)])
    elif recipe.packages and crew.placement.target:
        check = f"`commonadk env lock --target {here}`"
        yield f"whether {', '.join(recipe.packages)} can be installed on {here} is not known yet; {check} finds out"


def _of_capabilities(crew: Crew, member: Member) -> Iterator[str]:
    here, config = member.runtime.name, crew.project.agents[member.name].config
    if (summary := read_summary(member.runtime)) is None:
        yield f"what {here} can do is not known until `commonadk conformance {here}` has run"
        return
    edges = {edge.type for edge in crew.project.graph.edges if member.name in (edge.from_, edge.to)}
    used = {
        "text": True,
        "tools": bool(config.tools),
        "delegate": "delegate" in edges,
        "handoff": "handoff" in edges,
        "structured-output": bool(config.output_schema),
        "approval": bool(config.needs_approval or "ask_user" in config.builtins),
        "long-work": bool(member.compaction or any(tool.builtin or tool.server for tool in member.tools.values())),
        "sdk-options": member.options is not None,
        "provider-settings": bool(config.target(here).model_params),
        member.model.spec.provider: bool(member.runtime.distribution),
    }
    for name, is_used in used.items():
        if is_used and (level := summary["capabilities"].get(name)) in ("partial", "unsupported"):
            yield f"`{name}` ({CAPABILITIES[name]}) is {level} on {here}; see `commonadk conformance {here}`"
