"""An agent with `entrypoint:`: where its code is, and what such an agent can be given."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from commonadk.environments.runtime import Runtime
from commonadk_protocol.messages import Entrypoint

from .config import AgentConfig, InteractionEdge, edge_label
from .placement.repository import Repository

_PROMPT = "${prompt}"


def entrypoint_of(config: AgentConfig, folder: Path, repository: Repository | None, edges: Iterable[str]) -> Entrypoint:
    """`edges` are the names of its edges' tools, which `approval:` may list too."""
    assert config.entrypoint
    paths = [*(repository.paths if repository else ()), folder]
    return Entrypoint(
        reference=_as_module(config.entrypoint, paths),
        context=config.context and _as_module(config.context, paths),
        home=str(repository.folders[0] if repository else folder),
        paths=tuple(map(str, paths)),
        named=tuple(sorted({*config.needs_approval, *config.idempotent} - {*edges})),
    )


def problems(config: AgentConfig, runtime: Runtime, edges: list[InteractionEdge]) -> Iterator[tuple[str, str]]:
    """What is wrong with an existing agent's config, each problem with the key that it is about."""
    if not runtime.existing:
        yield "runtime", f"{runtime.name} cannot run an existing agent; `runtime: python` runs any function"
        return
    for edge in edges:
        if edge.background:
            yield (
                "entrypoint",
                f"an existing agent cannot wait for tasks, so its edge to `{edge.to}` takes no `background`",
            )
        elif edge.type == "handoff" and not runtime.existing.takes_tools:
            fix = f'make it a delegation, and call `commonadk.delegate("{edge.to}", message)`'
            yield "entrypoint", f"no tool can be added on {runtime.name}, so it cannot hand off to `{edge.to}`; {fix}"
    if config.context and not runtime.existing.has_context:
        yield "context", f"{runtime.name} has no context object"
    for text in _texts_in(config.input):
        for other in re.findall(r"\$\{[^}]*\}", text.replace(_PROMPT, "")):
            yield "input", f"`input:` has `{other}`, and only `{_PROMPT}` is filled in"


def edge_labels(edges: Iterable[InteractionEdge], agent: str) -> list[str]:
    return [edge_label(edge.type, edge.to) for edge in edges if edge.from_ == agent]


def filled(given: Any, prompt: str) -> Any:
    if isinstance(given, dict):
        return {key: filled(value, prompt) for key, value in given.items()}
    if isinstance(given, list):
        return [filled(value, prompt) for value in given]
    return given.replace(_PROMPT, prompt) if isinstance(given, str) else given


def _texts_in(given: Any) -> Iterator[str]:
    if isinstance(given, str):
        yield given
    for value in given.values() if isinstance(given, dict) else given if isinstance(given, list) else ():
        yield from _texts_in(value)


def _as_module(reference: str, paths: list[Path]) -> str:
    """Convert a reference to a file, as in `langgraph.json`'s `./src/agent/graph.py:graph`, to `module:name`."""
    place, _, name = reference.partition(":")
    if not (place.endswith(".py") or "/" in place):
        return reference
    file = Path(place).with_suffix(".py")
    for found in (path / file for path in paths if (path / file).exists()):
        file = next(found.relative_to(path) for path in paths if found.is_relative_to(path))
    return f"{'.'.join(file.with_suffix('').parts).removesuffix('.__init__')}:{name}"
