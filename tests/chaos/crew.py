"""The crew under test. A job passes through three runtimes, by a delegation, a handoff and a flow's step.

The delegate is an existing agent, where there is an app for its SDK. With `islands`, it is in its caller's island.
"""

import re

from commonadk.conformance.kit.ledger import delegate, question
from commonadk.conformance.kit.projects import write_project, write_script
from support.apps import APPS, existing

_CODE = '''
import os, time

def _effect(line):
    time.sleep(0.15)  # so that a signal can fall before the effect, or after it
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(line + "\\n")
    time.sleep(0.15)
    return line

def pay(what: str) -> str:
    """Must not be repeated."""
    return _effect(f"pay {what}")

def wire(what: str) -> str:
    """Must not be repeated, nor run without approval."""
    return _effect(f"wire {what}")

def peek(what: str) -> str:
    """May be repeated."""
    return _effect(f"peek {what}")

def stall(what: str) -> str:
    """Must not be repeated, and times out."""
    _effect(f"stall {what}")
    while True:
        time.sleep(0.05)
'''

_WITH_STATE = f'''{_CODE}
from commonadk import Context

def pay(what: str, ctx: Context) -> str:
    """Must not be repeated, and the state must list it exactly if it has a result."""
    ctx.state.setdefault("paid", []).append(what)
    return _effect(f"pay {{what}}")
'''

NEVER_APPROVED = "/9"
_STALLING = r"(?P<job>job-\d*[27])\b"


def calls_of(job):
    return 13 + 2 * bool(re.match(_STALLING, job))


def _step(*calls, say=""):
    """Each call is a mapping, or "TOOL LABEL"."""
    listed = [c if isinstance(c, dict) else {c.split()[0]: {"what": f"${{job}}/{c.split()[1]}"}} for c in calls]
    return {"when": r"(?P<job>job-\d+)", "call": listed, "say": say, "delay": 0.1}


def write_crew(folder, runtimes, islands=False):
    """Returns the project and its script."""
    agents, edges, script = {}, [], {}
    for index, runtime in enumerate(runtimes):
        lead, helper, closer = f"{runtime}-lead", f"{runtime}-helper", f"{runtime}-closer"
        provider = "anthropic" if runtime == "claude" else "openai"
        rule = {"tool": "wire", "when": "'/' in what"}
        config = {
            "code": _WITH_STATE,
            "tools": ["pay", "wire", "peek", "stall"],
            "approval": [rule],
            "idempotent": ["peek"],
            "builtins": ["ask_user"],
        }
        agents |= {
            name: {"runtime": runtime, "model": f"{provider}/{name}", **config} for name in (lead, helper, closer)
        }
        if runtime in APPS and not islands:
            rules = {key: config[key] for key in ("approval", "idempotent")}
            agents[helper] = existing(runtime, _CODE, ["pay", "wire", "peek"], "Help.", model=helper) | rules
        if runtime != "mock":  # guarded, so that its results are played to its SDK again after a wait or a kill
            guard = {"files": {"guard.py": "def nothing(options): pass"}}
            agents[closer] |= guard | {"targets": {runtime: {"configure": "guard:nothing"}}}
        second, third = (runtimes[(index + step) % len(runtimes)] for step in (0 if islands else 1, 2))
        edges += [(lead, "delegate", f"{second}-helper"), (lead, "handoff", f"{third}-flow")]
        agents[f"{runtime}-flow"] = {
            "steps": [{"run": closer, "if": "len(prompt) > 0", "input": "${prompt}"}],
            "skill": "",
        }
        script[lead] = [
            _step("pay 1"),
            *[_step("stall 0") | {"when": _STALLING}] * 2,  # the model asks again
            _step("pay 2", delegate(f"{second}-helper", "${job}"), "peek 3"),
            _step("pay 4", {f"transfer_to_{third}-flow": {}}),
        ]
        script[helper] = [_step("pay 5", "wire 6"), _step("peek 7"), _step(say="Helped.")]
        script[closer] = [_step("wire 9"), _step(question("Close ${job}?")), _step("pay 8")]
        script[closer].append(_step(say="${job}: ${ask_user}"))
    wiring = "native" if islands else "brokered"
    root = write_project(folder / "common", agents, edges, wiring=wiring, limits={"tool_timeout": 5})
    return root, write_script(folder / "script.yaml", script)
