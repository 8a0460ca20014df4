"""`python -m recordings CHECKOUT [RUNTIME ...]`, where CHECKOUT is one of github.com/pydantic/pydantic-ai.

It lists each run whose answer, calls or input tokens differ from its recording. A recording may itself be of a
reply that is no answer, such as a cut one, so the list is for reading.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.traces import tokens, tool_calls
from commonadk.environments.runtimes import RUNTIMES
from support import machine
from support.replies import Replaying

from . import cassettes

MODELS = {
    "compatible": "own/m",
    "openai": "openai/gpt-5-codex",
    "anthropic": "anthropic/claude-sonnet-4-5",
    "gemini": "gemini/gemini-2.5-pro",
}


def difference(recording, result):
    if result.status != "finished":
        return result.error
    if result.final_text.strip() != recording.text.strip():
        return f"the answer is {result.final_text!r:.80}, and not {recording.text!r:.80}"
    if sorted(name for name, _ in tool_calls(result)) != sorted(recording.calls):
        return f"the calls are {tool_calls(result)!r:.80}, and not {recording.calls!r:.80}"
    is_counted = recording.tokens_in and recording.text != "Done."
    if is_counted and (counted := tokens(result.totals)[0]) != recording.tokens_in:
        return f"{counted} tokens went in, and not {recording.tokens_in}"
    return None


def speaks(runtime, provider):
    if provider == "openai":
        return provider in runtime.formats and runtime.has_responses
    return runtime.formats.get(provider) == ("openai-chat" if provider == "compatible" else provider)


async def play(recordings, runtimes, folder, server):
    """Each recording on one of the runtimes that speak its format, in turn."""
    names = sorted({name for recording in recordings for name in recording.calls if name.isidentifier()})
    code = "".join(f'def {name}(**arguments) -> str:\n    """A tool."""\n    return "ok"\n' for name in names)
    agents = {name: {"code": code, "runtime": name, "model": MODELS["anthropic"]} for name in runtimes}
    providers = {"own": {"base_url": f"{server.url}/v1"}}
    played = differing = 0
    async with Fleet(write_project(folder, agents, providers=providers, limits={"retry_for": 0})) as fleet:
        for number, recording in enumerate(recordings):
            if able := [name for name in runtimes if speaks(RUNTIMES[name], recording.provider)]:
                server.play(*recording.replies)
                runtime = able[number % len(able)]
                result = await fleet.run("Go.", agent=runtime, model=MODELS[recording.provider], timeout=60)
                played += 1
                if said := difference(recording, result):
                    differing += 1
                    print(f"{runtime}: {recording.name}: {said:.250}", flush=True)
    print(f"{played} runs, of which {differing} differ")


def main(checkout, *runtimes):
    found = list(filter(None, map(cassettes.read, sorted(Path(checkout, "tests").rglob("*.yaml")))))
    with tempfile.TemporaryDirectory() as scratch, Replaying() as server:
        variables = machine.scrubbed(scratch) | server.variables
        os.environ.clear()
        os.environ.update(variables)
        asyncio.run(play(found, runtimes or list(RUNTIMES), Path(scratch, "crew"), server))


main(*sys.argv[1:])
