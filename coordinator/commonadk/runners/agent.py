"""Runs one agent that is defined in code. Its tools run in this process, and its SDK in a worker."""

import asyncio
import os
from collections.abc import AsyncGenerator, Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from commonadk import loop_thread
from commonadk.client.caller import CallerCode, pack_project
from commonadk.client.fleet import script_address
from commonadk.engine.state.result import RunResult
from commonadk.environments.runtimes import get_runtime
from commonadk.errors import InvalidRequest
from commonadk.events import Event
from commonadk.project.config import ProjectConfig
from commonadk.project.project import AgentSpec, Project

from .once import Fire, on_this_loop, run_once
from .session import RunSession

if TYPE_CHECKING:
    from commonadk.scripted.server import ScriptedModel


async def run_agent(
    spec: AgentSpec | Mapping[str, Any],
    runtime: str | None = None,
    input: str = "",
    *,
    model: str | None = None,
    output_schema: Any = None,
    session: RunSession | None = None,
    timeout: float | None = None,
    scripted: "ScriptedModel | str | os.PathLike[str] | None" = None,
    config: Mapping[str, Any] | None = None,
) -> RunResult:
    """`runtime` and `model` replace the spec's own. `config` has keys of config.yaml, such as `limits`.

    It raises and returns as `Fleet.run` does. The worker stays for the next call.
    """
    chosen = runtime, input, model, output_schema, session, timeout, scripted, config
    return await loop_thread.call(_run(None, spec, *chosen))


async def stream_agent(
    spec: AgentSpec | Mapping[str, Any],
    runtime: str | None = None,
    input: str = "",
    *,
    model: str | None = None,
    output_schema: Any = None,
    session: RunSession | None = None,
    timeout: float | None = None,
    scripted: "ScriptedModel | str | os.PathLike[str] | None" = None,
    config: Mapping[str, Any] | None = None,
) -> AsyncGenerator[Event, None]:
    """As `run_agent`, but yields each event. Leaving early cancels the run."""
    chosen = runtime, input, model, output_schema, session, timeout, scripted, config
    inbox: asyncio.Queue[Event | asyncio.Future[RunResult]] = asyncio.Queue()
    running = asyncio.wrap_future(loop_thread.submit(_run(on_this_loop(inbox.put_nowait), spec, *chosen)))
    running.add_done_callback(inbox.put_nowait)
    try:
        while isinstance(event := await inbox.get(), Event):
            yield event
        running.result()
    finally:
        running.cancel()


def _run(
    fire: Fire | None,
    given: AgentSpec | Mapping[str, Any],
    runtime: str | None,
    prompt: str,
    model: str | None,
    output_schema: Any,
    session: RunSession | None,
    timeout: float | None,
    scripted: "ScriptedModel | str | os.PathLike[str] | None",
    config: Mapping[str, Any] | None,
) -> Coroutine[Any, Any, RunResult]:
    """All but the run itself happens at once, in the caller's context."""
    spec = given if isinstance(given, AgentSpec) else AgentSpec(**given)
    if not (name := runtime or spec.config.runtime):
        raise InvalidRequest(f"agent {spec.name}: no runtime; pass `runtime=`")
    if spec.config.needs_approval or "ask_user" in spec.config.builtins:
        cause = "its `approval` or `ask_user` needs a run that can be carried on"
        raise InvalidRequest(f"agent {spec.name}: {cause}; put it in a Project, and use commonadk.Fleet")
    if not isinstance(session, RunSession | None):
        raise TypeError(f"session must be a commonadk.runners.RunSession, not {type(session).__name__}")
    target, settings = get_runtime(name), {"name": spec.name, **(config or {})}
    is_pretend = scripted or not target.distribution
    stand_in = f"{target.only_provider or 'openai'}/scripted" if is_pretend else None
    own = model or spec.config.model or spec.config.targets.get(name, {}).get("model")
    if not settings.setdefault("default_model", own or stand_in):
        raise InvalidRequest(f"agent {spec.name}: no model; give it one such as `model='openai/gpt-5-mini'`")
    project = Project(config=ProjectConfig.model_validate(settings), agents={spec.name: spec})
    caller = CallerCode(pack_project(project), output_schema)
    options = {"model": model, "timeout": timeout, "scripted": script_address(scripted), "deltas": bool(fire)}
    return run_once(
        project, caller, name, spec.name, prompt, session, fire or (lambda _: None), everywhere=True, **options
    )
