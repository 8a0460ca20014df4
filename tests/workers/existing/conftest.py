import pytest

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project


@pytest.fixture
def fleet_of(request, root, scripted_model, ledger):
    """Of an agent `a`, which is that name in the module's APP and runs on its RUNTIME, and a declared agent `far`."""

    def make(name, script=None, edges=(), **config):
        files = {"app.py": request.module.APP, **getattr(request.module, "FILES", {})}
        entrypoint = name if ":" in name else f"app:{name}"
        agent = {"runtime": request.module.RUNTIME, "entrypoint": entrypoint, "files": files, **config}
        if script:
            scripted_model.play(script)
        return Fleet(write_project(root, {"a": agent, "far": {}}, edges), scripted=scripted_model)

    return make
