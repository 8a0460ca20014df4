"""`commonadk runtimes`."""

import json
import textwrap
from typing import Any

from commonadk.conformance.results import read_summary
from commonadk.environments.requirements import version_in
from commonadk.environments.runtime import Runtime
from commonadk.environments.runtimes import get_runtime, runtime_names
from commonadk.errors import InvalidRequest

from .options import Json
from .output import out, table, warn


def runtimes(as_json: Json = False) -> None:
    """Show each runtime's versions and capabilities.

    Examples:
      commonadk runtimes
    """
    found = []
    for name in runtime_names():
        try:
            found.append(_facts(get_runtime(name)))
        except InvalidRequest as error:  # one broken plugin hides no other runtime
            warn([str(error)])
    out(json.dumps(found) if as_json else _describe(found))


def _facts(runtime: Runtime) -> dict[str, Any]:
    summary, sdk = read_summary(runtime) or {}, runtime.distribution
    return {
        "runtime": runtime.name,
        "sdk": sdk,
        "sdk_version": (sdk and version_in(runtime.pins, sdk)) or summary.get("sdk_version"),
        "oldest": runtime.oldest,
        "plugin": runtime.adapter if runtime.plugin else None,
        "existing": runtime.existing and runtime.guarantee(),
        "capabilities": summary.get("capabilities"),
        "gaps": summary.get("gaps"),
    }


def _describe(found: list[dict[str, Any]]) -> str:
    rows = [["RUNTIME", "SDK", "VERSION", "OLDEST"]]
    rows += [[facts[key] or "-" for key in ("runtime", "sdk", "sdk_version", "oldest")] for facts in found]
    tested = [facts["capabilities"] for facts in found if facts["capabilities"]]
    common = {name: tested[0][name] for name in tested[0] if len({levels.get(name) for levels in tested}) == 1}
    parts = [table(rows), f"On every runtime\n{_by_level(common)}"]
    for facts in found:
        own = {name: level for name, level in (facts["capabilities"] or {}).items() if name not in common}
        untested = f"  not known until `commonadk conformance {facts['runtime']}` has run"
        parts.append(f"{facts['runtime']}\n{_by_level(own) if facts['capabilities'] else untested}")
        if guarantee := facts["existing"]:
            said = f"after a wait or a crash {guarantee}. The gate is tested from {facts['oldest']} on"
            parts[-1] += "\n" + _labelled("entrypoint", said)
    return "\n\n".join(parts) + "\n\n`native only` is through `targets.RUNTIME` in an agent's config."


def _by_level(levels: dict[str, str]) -> str:
    lines = []
    for level in "full", "partial", "native only", "unsupported":
        if names := [name for name in levels if levels[name] == level]:
            lines.append(_labelled(level, ", ".join(names)))
    return "\n".join(lines)


def _labelled(label: str, text: str) -> str:
    wrapped = textwrap.wrap(text, 85, break_on_hyphens=False)
    return "\n".join(f"  {'' if index else label:<13}{line}" for index, line in enumerate(wrapped))
