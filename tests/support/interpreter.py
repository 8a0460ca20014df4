"""The other end of `native.Interpreter`. Code gets `project`, `sdk`, `commonadk` and the runner's names."""

import contextlib
import gc
import importlib
import json
import os
import runpy
import site
import sys
import textwrap
import traceback
import warnings

if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # an SDK's imports make many objects and little garbage
    sys.executable, packages, runner, root, sdk = sys.argv[1:]  # a coordinator needs a Python that has CommonADK
    for name in "google", "opentelemetry":  # namespaces, which must not mix in the other environment's versions
        with contextlib.suppress(ImportError):
            namespace = importlib.import_module(name)
            namespace.__path__ = list(namespace.__path__)
    site.addsitedir(packages)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for name in [name for name in os.environ if name.endswith("_BASE_URL")]:
        del os.environ[name]

    import commonadk

    commonadk.get_adapter(sdk)  # first, as it switches the SDK's telemetry off
    names = runpy.run_path(runner)
    for line in sys.stdin:
        scope = names | {"commonadk": commonadk, "project": commonadk.load(root), "sdk": sdk}
        error = None
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                exec(textwrap.dedent(json.loads(line)), scope)
            except Exception as raised:
                traceback.print_exc()
                error = {"types": [kind.__name__ for kind in type(raised).__mro__], "message": str(raised)}
        ours = [str(warning.message) for warning in warned if str(warning.message).startswith("agent ")]
        print(json.dumps({"result": scope.get("result"), "warnings": ours, "error": error}), file=replies, flush=True)
    gc.freeze()  # or exiting would look through them all
