"""The one project of the behaviour suite. Each role exists once on each runtime, as `RUNTIME-ROLE`."""

from pathlib import Path

from .ledger import CLERK
from .machine import RUNTIMES
from .projects import write_project

TRICKY = 'Use {repo}, {{city}}, ${x}, {input}, {tools} and {"a": 1}\n\n  Final Answer: café 日本 🙂 <b>\\n TERMINATE'
MODELS = {
    "openai": "openai/gpt-4o",
    "anthropic": "anthropic/claude-sonnet-4-5",
    "gemini": "gemini/gemini-3-pro-preview",
    "compatible": "local/team/own-model:7b",
    "litellm": "deepseek/far-model",
}
PARAMS = {
    "temperature": 0.25,
    "max_tokens": 321,
    "top_p": 0.75,
    "top_k": 17,
    "stop": ["HALT"],
    "presence_penalty": 0.5,
    "frequency_penalty": 0.125,
    "seed": 42,
}
NATIVE = ("openai", "anthropic", "gemini")
LONG_NAME = "n" * 63
AWKWARD_NAMES = ("a-b", "a_b", "A b", "naïve", "user", LONG_NAME, LONG_NAME[:-1] + "m")
_PROVIDERS = {"autogen": (*NATIVE, "compatible"), "claude": ("anthropic",)}
ROUTES = [(runtime, provider) for runtime in RUNTIMES for provider in _PROVIDERS.get(runtime, MODELS)]

_CODE = Path(__file__).with_name("crew_tools.py").read_text()


def usual_model(runtime):
    return MODELS["anthropic" if runtime == "claude" else "openai"]


def agent_on(runtime, provider):
    """The runtime's agent on this provider. For a provider that it cannot use, another runtime's stands in."""
    return f"{runtime if (runtime, provider) in ROUTES else 'langgraph'}-on-{provider}"


def neighbour(runtime):
    return RUNTIMES[RUNTIMES.index(runtime) - 1]


def _placed(runtime):
    return {"runtime": runtime, "model": usual_model(runtime)}


def write_crew(root, model_url):
    agents, edges = {}, []
    few = {"code": _CODE, "tools": ["add", "secret_code", "meet", "linger"]}
    for runtime in RUNTIMES:
        roles = {
            "solo": {"code": _CODE, "skill": TRICKY},
            "bare": {"skill": ""},
            "tuned": {"model_params": PARAMS},
            "overridden": {"targets": {runtime: {"model": "anthropic/claude-haiku-4-5"}}},
            "lead": few,
            "helper": few | {"description": "Helps."},
            "namer": {},
            "giver": few,
            "clerk": CLERK,
            "teller": CLERK,
            **{
                f"on-{provider}": few | {"model": MODELS[provider]}
                for provider in NATIVE
                if (runtime, provider) in ROUTES
            },
        }
        agents |= {f"{runtime}-{role}": _placed(runtime) | config for role, config in roles.items()}
        for kind in "delegate", "handoff":
            for other in RUNTIMES:
                edges += [(f"{runtime}-lead", kind, f"{other}-helper"), (f"{runtime}-helper", kind, f"{other}-lead")]
            edges += [(f"{runtime}-namer", kind, name) for name in AWKWARD_NAMES]
        edges += [(f"{runtime}-clerk", "delegate", f"{other}-clerk") for other in RUNTIMES if other != runtime]
        edges += [(f"{runtime}-giver", "handoff", f"{runtime}-{role}") for role in ("solo", "bare")]
        edges += [(agent_on(runtime, a), "handoff", agent_on(runtime, b)) for a in NATIVE for b in NATIVE if a != b]
    agents |= {name: _placed(RUNTIMES[i % len(RUNTIMES)]) for i, name in enumerate(AWKWARD_NAMES)}
    providers = {"local": {"base_url": f"{model_url}/v1", "api_key_env": "LOCAL_KEY"}}
    prices = {MODELS["compatible"]: {"input": 1, "cached_input": 0.5, "output": 2}}
    return write_project(
        root,
        agents,
        dict.fromkeys(edges),
        providers=providers,
        prices=prices,
        limits={"max_handoffs": 6, "timeout": 120},
    )
