"""The runtime under test, and the suite's one project. Agents named `far-...` run on `mock`, in another worker."""

import os
import re
from pathlib import Path

from commonadk.conformance.kit import app_tools, crew_tools
from commonadk.conformance.kit.ledger import CLERK
from commonadk.conformance.kit.models import MODELS, PARAMS, TRICKY
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.runner import RUNTIME_VARIABLE
from commonadk.environments.runtimes import get_runtime

RUNTIME = get_runtime(os.environ[RUNTIME_VARIABLE])
PROVIDERS = [provider for provider in MODELS if provider in RUNTIME.formats]
USUAL_MODEL = MODELS[PROVIDERS[0]]
BACKUP_MODEL = MODELS[PROVIDERS[1]] if PROVIDERS[1:] else f"{USUAL_MODEL}-other"
NATIVE = ("openai", "anthropic", "gemini")
ORDER_SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
LONG_NAME = "n" * 63
AWKWARD_NAMES = ("a-b", "a_b", "A b", "naïve", "user", LONG_NAME, LONG_NAME[:-1] + "m")

_SAMPLED = {"deepagents": "langgraph"}.get(RUNTIME.name, RUNTIME.name)  # it takes the same arguments
_SAMPLE = Path(__file__).with_name("samples") / f"{_SAMPLED.replace('-', '_')}.py"
SAMPLE = _SAMPLE.read_text() if _SAMPLE.exists() else ""
ADJUSTMENTS = re.findall(r"^def ([a-z]\w*)\(options\)", SAMPLE, re.MULTILINE)

_FEW = {"code": Path(crew_tools.__file__).read_text(), "tools": ["add", "secret_code", "meet", "linger"]}
_APP = {"code": Path(app_tools.__file__).read_text()}
_OWN = {"runtime": RUNTIME.name, "model": USUAL_MODEL}
# A requirement of their own keeps them apart from the others, also when it is `mock` that is tested.
_FAR = {"runtime": "mock", "model": MODELS["openai"], "requires": {"packages": ["httpx"]}}
_SKILL = {"verse/SKILL.md": "---\nname: verse\ndescription: Writes poems.\n---\nRhyme."}
_OWN_FUNCTIONS = """
def note(options: dict) -> None:
    options["no_such_option"] = True


def nothing(options: dict) -> None:
    pass
"""


def _adjusted(**settings):
    files = {"sample.py": SAMPLE, "own.py": _OWN_FUNCTIONS}
    return CLERK | {"files": files, "targets": {RUNTIME.name: settings}}


_SAMPLED_NAMES = {}
exec(SAMPLE, _SAMPLED_NAMES)  # it imports its SDK only within its functions
SAMPLE_OPTIONS, SAMPLE_TOOLS = _SAMPLED_NAMES.get("OPTIONS"), _SAMPLED_NAMES.get("TOOLS")


async def runs_calls_serially(fleet):
    """Whether the SDK runs a reply's calls one at a time, as CrewAI did before 1.10."""
    if RUNTIME.name != "crewai":
        return False
    workers = (await fleet.status())["workers"]
    return any(w["runtime"] == "crewai" and (w["sdk_version"] or "").startswith("1.9.") for w in workers)


def write_crew(root, model_url):
    own = {
        "solo": {"code": _FEW["code"], "skill": TRICKY},
        "bare": {"skill": ""},
        "tuned": _FEW | {"model_params": PARAMS},
        "lenient": {"allow_truncated": True},
        "overridden": {"targets": {RUNTIME.name: {"model": f"{USUAL_MODEL}-other"}}},
        "lead": _FEW,
        "helper": _FEW | {"description": "Helps."},
        "namer": {},
        "giver": _FEW,
        "boss": {},
        "typist": _FEW | {"output_schema": ORDER_SCHEMA},
        "clerk": CLERK,
        "teller": CLERK,
        "spender": _APP | {"approval": [{"tool": "spend", "when": "amount > 100"}]},
        "backed": _APP | {"model": [USUAL_MODEL, BACKUP_MODEL]},
        "builder": {
            "builtins": ["plan", "spawn", "workspace"],
            "skills": ["verse"],
            "files": _SKILL,
        },
        "forgetter": {"compaction": {"after_tokens": 100}},
        "adjusted": _adjusted(options={} if RUNTIME.distribution else {"any": True}),
        "optioned": _adjusted(options=SAMPLE_OPTIONS or {}),
        "guarded": _adjusted(configure="own:nothing") | _FEW | {"approval": [], "idempotent": []},
        "misadjusted": _adjusted(configure="own:note"),
        **{name: _adjusted(configure=f"sample:{name}") for name in ADJUSTMENTS},
    }
    if SAMPLE_TOOLS:
        own["equipped"] = {"code": SAMPLE_TOOLS, "tools": ["stamp", "ship"], "approval": ["ship"]}
    agents = {name: _OWN | config for name, config in own.items()}
    agents |= {"far-lead": _FAR | _FEW, "far-helper": _FAR | _FEW, "far-clerk": _FAR | CLERK}
    agents |= {f"on-{p}": (_OWN if p in PROVIDERS else _FAR) | _FEW | {"model": MODELS[p]} for p in NATIVE}
    agents |= {name: (_OWN, _FAR)[index % 2] for index, name in enumerate(AWKWARD_NAMES)}
    edges = [("clerk", "delegate", "far-clerk"), ("boss", "delegate", "tuned"), ("far-lead", "delegate", "typist")]
    edges += [("giver", "handoff", "solo"), ("giver", "handoff", "bare"), ("giver", "handoff", "adjusted")]
    edges += [("builder", "delegate", "far-clerk", {"background": True})]
    edges += [(f"on-{a}", "handoff", f"on-{b}") for a in NATIVE for b in NATIVE if a != b]
    for kind in "delegate", "handoff":
        for lead, helper in ("lead", "helper"), ("lead", "far-helper"), ("far-lead", "helper"):
            edges += [(lead, kind, helper), (helper, kind, lead)]
        edges += [("namer", kind, name) for name in AWKWARD_NAMES] + [("adjusted", kind, "far-clerk")]
    edges += [(name, "handoff", "far-helper") for name in ("guard_answer", "redact_results") if name in ADJUSTMENTS]
    providers = {
        "local": {"base_url": "${LOCAL_URL}/v1", "api_key_env": "LOCAL_KEY", "headers": {"X-Team": "of ${TEAM}"}},
        "groq-cloud": {"base_url": f"{model_url}/groq/v1"},
    }
    prices = {MODELS["compatible"]: {"input": 1, "cached_input": 0.5, "output": 2}}
    # An SDK may ask again for as long as its guardrail refuses the answer. No other check needs over 28 calls.
    limits = {"max_handoffs": 6, "max_model_calls": 40, "retry_for": 0}
    return write_project(root, agents, edges, providers=providers, prices=prices, limits=limits)
