import json
import os

import pytest

from commonadk.conformance.kit.ledger import CLERK, Ledger, call, delegate, question
from commonadk.conformance.kit.projects import write_project, write_script
from support.serving import served

SIZE = {"type": "object", "properties": {"cm": {"type": "integer"}}, "required": ["cm"]}
TALES = {
    "hello": [{"say": "Hello to you, and welcome."}],
    "pay": [call("pay rent", say="One moment."), {"say": "${pay}"}],
    "wire": [call("wire rent"), {"say": "${wire}"}],
    "twice": [call("wire a", "wire b"), {"say": "Both."}],
    "hold": [call("pay first"), call("hold on"), {"say": "Over."}],
    "size": [call(question("How big?", schema=json.dumps(SIZE))), {"say": "${ask_user.cm} cm"}],
    "colour": [call(question("Which?", choices=["red", "blue"])), {"say": "${ask_user}"}],
    "below": [call(delegate("b", "pay"), delegate("b", "wire")), {"say": "Seen to."}],
    "move": [call({"transfer_to_c": {}})],
    "shape": [call({"transfer_to_shaper": {}})],
    "draft": [call(delegate("d")), {"say": "Begun."}, {"say": "${wait_for_tasks.t1.result}"}],
    "ship": [call("pay goods"), call("watch ship"), {"say": "${pay}, ${watch}"}],
    "sublet": [call(delegate("b", "pay")), call("watch sublet"), {"say": "Over."}],
    "mixed": [call("wire a", question("Which?")), {"say": "${ask_user}"}],
    "stamp": [call({"transfer_to_stamper": {}})],
    "burst": [{"error": 400}],
}
STAMPER = '''
from commonadk import Context, File

def stamp(ctx: Context) -> File:
    """Stamp."""
    ctx.state["stamps"] = ctx.state.get("stamps", 0) + 1
    return File(repr([ctx.user, ctx.values, [(file.name, file.data) for file in ctx.files]]).encode(), "stamp.txt")
'''


def write_crew(folder):
    steps = [step | {"when": word} for word, tale in TALES.items() for step in tale]
    others = {"c": [{"say": "C here."}], "shaper": [{"say": '```json\n{"cm": 3}\n```'}]}
    agents = {"a": CLERK | {"description": "Keeps the books."}, "b": CLERK, "c": {}, "shaper": {"output_schema": SIZE}}
    agents["d"], others["d"] = {}, [{"say": "A draft."}]
    edges = [("a", "delegate", "b"), ("a", "handoff", "c"), ("a", "handoff", "shaper")]
    edges += [("a", "delegate", "d", {"review": True, "background": True})]
    agents["stamper"], others["stamper"] = {"code": STAMPER}, [call({"stamp": {}}), {"say": "Stamped."}]
    edges += [("a", "handoff", "stamper")]
    write_project(folder / "common", agents, edges)
    (folder / ".env").write_text(f"LEDGER={folder / 'ledger'}\n")
    return write_script(folder / "script.yaml", {"a": steps, "b": steps, **others})


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    write_crew(folder := tmp_path_factory.mktemp("served"))
    return folder


@pytest.fixture(scope="module")
def serve(crew):
    def start(*options, is_open=True, **variables):
        return served(crew, "--scripted", crew / "script.yaml", *options, env=os.environ | variables, is_open=is_open)

    return start


@pytest.fixture(scope="module")
def server(serve):
    with serve() as running:
        yield running


@pytest.fixture
def ledger(crew):
    return Ledger(crew / "ledger")
