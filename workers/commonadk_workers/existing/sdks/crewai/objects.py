"""Makes a fresh CrewAI object for each turn. No object can serve two turns, and a used one's copy keeps its inputs."""

import copy
import inspect
import weakref
from typing import Any

import crewai

from commonadk_workers.existing import data
from commonadk_workers.existing.acts import unwatched
from commonadk_workers.failures import BadOptions

from .flows import attributes_of, state_of

_fresh: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # what a factory has just made


def is_flow(given: Any) -> bool:
    return isinstance(given, getattr(crewai, "Flow", ()))


def accepts(given: Any) -> bool:
    """Whether this is a crew, an agent or a flow. A class is not: it counts as a factory."""
    return isinstance(given, crewai.Crew | crewai.Agent) or is_flow(given)


def build(factory: Any) -> Any:
    made = _called(factory)
    if getattr(made, "is_crew_class", False):
        made = made.crew()
    if accepts(made):
        _fresh[id(made)] = made
    return made


def for_one_turn(given: Any) -> Any:
    if _fresh.pop(id(given), None) is given:
        return given
    with unwatched():
        return _new_flow(given) if is_flow(given) else _copy(given)


def _called(factory: Any, **arguments: Any) -> Any:
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        name = getattr(factory, "__name__", factory)
        raise BadOptions(f"{name} cannot be made for each turn ({error}); name a factory that needs nothing") from None
    return factory(**arguments)


def _copy(given: Any) -> Any:
    copied = given.copy()
    for original, member in zip(_members(given), _members(copied), strict=True):
        for name in ("apps", "mcps"):  # which `copy` drops
            if value := getattr(original, name, None):
                setattr(member, name, [*value])
        if member.tools:  # a tool counts its own uses
            member.tools = [copy.copy(t) if getattr(t, "max_usage_count", None) else t for t in member.tools]
    return copied


def _members(given: Any) -> list[Any]:
    return [*given.agents, *given.tasks] if isinstance(given, crewai.Crew) else [given]


def _new_flow(given: Any) -> Any:
    """Make a new flow with this flow's arguments and data, since a flow cannot be copied."""
    parameters = inspect.signature(type(given).__init__).parameters.values()
    names = {each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        names |= getattr(given, "model_fields_set", set())
    kept = {name.lstrip("_"): value for name, value in vars(given).items()}
    flow = _called(type(given), **{name: kept[name] for name in names & kept.keys()})
    data.load_fields(flow, data.dump_fields(attributes_of(given)))
    data.load_fields(state_of(flow), data.dump_fields(state_of(given)) | {"id": dict(state_of(flow))["id"]})
    return flow
