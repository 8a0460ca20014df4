"""The project of the native suite, and a way to run code in an SDK's environment with CommonADK beside it."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

from commonadk.conformance.kit import app_tools, crew_tools
from commonadk.conformance.kit.ledger import CLERK
from commonadk.conformance.kit.models import MODELS, PARAMS, TRICKY
from commonadk.conformance.kit.projects import write, write_project
from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtimes import RUNTIMES

from .machine import CHECKOUT

_RUNNERS = CHECKOUT / "tests/coordinator/native/runners"
BUILT = sorted(name for name, r in RUNTIMES.items() if r.builds_graphs)

_CODE = Path(crew_tools.__file__).read_text()
_EDGES = """
    boss delegate a-helper
    boss delegate user
    front handoff a-helper
    outer delegate front
    ping handoff pong
    pong handoff ping
    tick delegate tock
    tock delegate tick
    fork handoff left
    fork handoff right
    left handoff a-helper
    right handoff a-helper
    asker delegate far
    giver handoff far
    deep delegate asker
    relay handoff giver
    detour delegate giver
    far delegate a-helper
    shy handoff mute
    chief delegate clerk
    chief handoff cashier
    cashier delegate clerk
    chief delegate far
    teller handoff far
    teller delegate clerk
    patron delegate spender
"""


def write_native_crew(root, sdk, url):
    provider = "anthropic" if sdk == "claude" else "openai"
    edges = [line.split() for line in _EDGES.strip().splitlines()]
    names = dict.fromkeys(["solo", "tuned", *(end for source, _, to in edges for end in (source, to))])
    few = {"code": _CODE, "tools": ["add", "secret_code", "linger"]}
    agents = {name: few | {"model": f"{provider}/{name}", "description": f"Is {name}."} for name in names}
    agents["solo"] = {"code": _CODE, "skill": TRICKY, "model": f"{provider}/solo"}
    agents["shy"] |= {"model": "anthropic/shy"}
    agents["mute"] = {"model": "anthropic/mute"}
    for name in "chief", "clerk", "cashier", "teller":
        agents[name] = CLERK | {"model": f"{provider}/{name}"}
    rule = {"tool": "spend", "when": "amount > 100"}
    agents["spender"] = {
        "code": Path(app_tools.__file__).read_text(),
        "model": f"{provider}/spender",
        "approval": [rule],
    }
    agents["tuned"] |= {"model_params": PARAMS}
    agents["far"] |= {"runtime": "mock", "model": "openai/far"}
    providers = {"local": {"base_url": f"{url}/v1"}}
    limits = {"max_handoffs": 4, "max_depth": 4, "max_model_calls": 30, "timeout": 100}
    write_project(root, agents, edges, targets=[sdk], wiring="native", providers=providers, limits=limits)
    addresses = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}
    variables = addresses | {"DEEPSEEK_API_BASE": f"{url}/v1", "DEEPSEEK_API_KEY": "dummy-litellm-key"}
    variables |= {"LEDGER": root.parent / f"{root.name}.ledger"}
    write(root / ".env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    return root


def delegate(to):
    return {"call": {f"delegate_to_{to}": {"message": "Help me."}}}


class Script:
    def __init__(self, model):
        self.model, self.requests = model, model.requests

    def play(self, steps):
        self.model.play(steps)

    def play_on(self, provider, *steps):
        self.model.play({MODELS[provider].partition("/")[2]: list(steps)})

    def heard_by(self, agent):
        """All the text of its latest request. SDKs frame it in ways of their own."""
        request = self.model.requests_of(agent)[-1]
        parts = [request.instructions, *(m.text for m in request.messages), *(c.result for c in request.calls)]
        return "\n".join(parts)


class Interpreter:
    """A Python of the SDK's environment that stays up, since importing an SDK takes seconds.

    CommonADK and its other dependencies come last on its path, as if installed beside the SDK.
    """

    def __init__(self, sdk, root):
        runtime = RUNTIMES[sdk]
        runner = _RUNNERS / f"{runtime.adapter.rpartition('.')[2]}.py"
        command = [Environment(Recipe(runtime)).python, "-I", Path(__file__).with_name("interpreter.py")]
        command += [sys.executable, sysconfig.get_path("purelib"), runner, root, sdk]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, code):
        """Run statements. Returns `result`, `warnings` and `error`."""
        print(json.dumps(code), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()
