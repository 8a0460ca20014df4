"""One fleet serves all the checks. Each result is printed as a line for the runner to read."""

import asyncio
import inspect
import json
import os
import sys
from pathlib import Path

import pytest

from commonadk import Fleet, ScriptedModel
from commonadk.client.launcher import Launcher
from commonadk.conformance.kit.clouds import Credentials
from commonadk.conformance.kit.ledger import Ledger
from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.runner import PINS_VARIABLE, RESULT_MARK

from .crew import PROVIDERS, RUNTIME, write_crew
from .outcomes import Lacking, OwnWay, checks

_SECONDS_A_CHECK = 100
_MAX_HANGS = 3
_MAX_DETAIL = 2_000

_loop = asyncio.Runner()
_hangs = []


def _provider(item):
    return item.callspec.params.get("route") if hasattr(item, "callspec") else None


def _capability(item):
    return item.get_closest_marker("checks").args[0] or _provider(item)


def _cause(excinfo):
    lines = [entry for entry in excinfo.traceback if Path(entry.path).name.startswith("test_")]
    where = f"\nat: {str(lines[-1].statement).strip():.300}" if lines and excinfo.type is AssertionError else ""
    return excinfo.exconly(tryshort=True)[:_MAX_DETAIL] + where


def pytest_itemcollected(item):
    item.extra_keyword_matches.add(_capability(item))  # for --only


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_recovery.py")  # a new worker would import LiteLLM anew


def pytest_pyfunc_call(pyfuncitem):
    if len(_hangs) >= _MAX_HANGS:
        pytest.fail(f"not run, as {_MAX_HANGS} checks have hung", pytrace=False)
    names = inspect.signature(pyfuncitem.obj).parameters
    check = pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
    try:
        _loop.run(asyncio.wait_for(check, _SECONDS_A_CHECK))
    except Lacking as lacking:
        pyfuncitem.lacks = str(lacking)
        if isinstance(lacking, OwnWay):
            pyfuncitem.add_marker(checks("verbatim"), append=False)
    except TimeoutError:
        _hangs.append(pyfuncitem)
        pytest.fail(f"it hung, and was stopped after {_SECONDS_A_CHECK} s", pytrace=False)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.when == "call" or report.failed:
        lacks = getattr(item, "lacks", None)
        result = {
            "name": item.name.removeprefix("test_"),
            "capability": _capability(item),
            "provider": _provider(item),
            "outcome": "failed" if report.failed else "unsupported" if lacks else "passed",
            "detail": _cause(call.excinfo) if call.excinfo else lacks,
            "seconds": round(report.duration, 3),
        }
        print(f"\n{RESULT_MARK}{json.dumps(result, ensure_ascii=False)}", file=sys.__stdout__, flush=True)
    return report


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def credentials():
    with Credentials() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def crew(model, credentials, tmp_path_factory):
    keys = {f"{name}_API_KEY": f"dummy-{name.lower()}-key" for name in ("OPENAI", "ANTHROPIC", "GEMINI")}
    os.environ.update(
        keys | credentials.variables(tmp_path_factory.mktemp("credentials"), model.url),
        LOCAL_URL=model.url,
        OPENAI_BASE_URL=f"{model.url}/v1",
        ANTHROPIC_BASE_URL=model.url,
        GOOGLE_GEMINI_BASE_URL=model.url,
        DEEPSEEK_API_BASE=f"{model.url}/v1",
        DEEPSEEK_API_KEY="dummy-litellm-key",
        TEAM="dummy-team",
        LOCAL_KEY="dummy-local-key",
        LEDGER=str(tmp_path_factory.mktemp("ledger") / "ledger"),
    )
    root = write_crew(tmp_path_factory.mktemp("crew"), model.url)
    launch = Launcher(root, "shared", {"pins": json.loads(os.environ[PINS_VARIABLE])})

    async def start():
        await launch.address()
        async with Fleet(root) as fleet:
            await fleet.prepare()

    try:
        _loop.run(start())
        yield root
    finally:
        _loop.run(launch.stop())


def _opened(fleet):
    yield _loop.run(fleet.__aenter__())
    _loop.run(fleet.__aexit__())


@pytest.fixture
def fleet(crew, model):
    """Scripts are by agent name."""
    yield from _opened(Fleet(crew, scripted=model))


@pytest.fixture
def ledger(crew):
    return Ledger(Path(os.environ["LEDGER"]))


class Route:
    """One kind of provider, reached as users reach a real one: by variables and keys."""

    def __init__(self, fleet, model, provider):
        self.fleet, self.model, self.provider = fleet, model, provider
        self.format = RUNTIME.formats[provider]
        self.requests = model.requests
        self.name = MODELS[provider].partition("/")[2]

    def play(self, *steps):
        self.model.play({self.name: list(steps)})

    async def run(self, prompt="Go.", role="solo", **options):
        return await self.fleet.run(prompt, agent=role, model=MODELS[self.provider], **options)

    def stream(self, prompt="Go."):
        return self.fleet.stream(prompt, agent="solo", model=MODELS[self.provider])

    async def answer(self, *steps, **options):
        self.play(*steps)
        return (await self.run(**options)).raise_for_status()


@pytest.fixture(params=PROVIDERS)
def route(request, crew, model):
    for fleet in _opened(Fleet(crew)):
        yield Route(fleet, model, request.param)
