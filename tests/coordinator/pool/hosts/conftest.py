import contextlib
import os
import subprocess

import pytest
import yaml

from commonadk.conformance.kit.ledger import CLERK, Ledger, call
from commonadk.conformance.kit.projects import write, write_project, write_script
from commonadk.conformance.kit.waiting import wait_until
from support.commands import commonadk, status_of

WHERE = '''
def where(what: str) -> str:
    """Tell a variable of the worker's, or else a file of the project's."""
    return os.environ.get(what) or (Path(__file__).parents[1] / what).read_text()
'''
TALES = {
    "^where (?P<what>.*)": [call("where ${what}"), {"say": "${where}"}],
    "^hold": [call("hold on"), call("pay after"), {"say": "${hold}"}],
    "^wire": [call("wire rent"), {"say": "${wire}"}],
    "^burn": [call("burn it"), {"say": "${burn}"}],
}


class Cluster:
    """A project, its fleet and its hosts. `inside` runs a command on another machine."""

    def __init__(self, folder, stack):
        self.folder, self.root, self._stack = folder, folder / "common", stack
        self.ledger = Ledger(folder / "ledger")
        self.script = write_script(
            folder / "script.yaml", {"a": [s | {"when": w} for w, t in TALES.items() for s in t]}
        )
        self.write()
        stack.callback(commonadk, "down", self.root)

    def write(self, replicas=0, **agent):
        settings = {"mock": {"replicas": replicas}}
        write_project(self.root, {"a": CLERK | {"code": CLERK["code"] + WHERE, **agent}}, workers=settings)

    def scale(self, replicas, **needs):
        settings = yaml.safe_load((config := self.root / "config.yaml").read_text())
        write(config, settings | {"workers": {"mock": {"replicas": replicas, **needs}}})

    def up(self, *options, inside=(), scripted=True):
        options = *(options or ("--listen", "tcp://127.0.0.1:0")), *(["--scripted", self.script] * scripted)
        command = [*inside, "commonadk", "up", self.root, "-d", *options]
        done = subprocess.run(
            command, env=os.environ | {"LEDGER": str(self.ledger.path)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        self.address = status_of(self.root)["coordinator"]["listen"]

    def key(self, name):
        if not (path := self.folder / f"{name}.key").exists():
            commonadk("keys", "add", self.root, name, "--out", path)
        return path

    def start(self, name, *options, inside=(), runtime="mock", **variables):
        flags = "--connect", self.address, "--runtime", runtime, "--key", self.key(name), *options
        variables = {**os.environ, "LEDGER": str(self.ledger.path), "PLACE": name, **variables}
        with (said := self.folder / f"{name}.log").open("w") as log:
            host = subprocess.Popen([*inside, "commonadk", "worker", *flags], env=variables, stderr=log)
        host.said = said.read_text
        self._stack.callback(self._stop, host)
        return host

    def join(self, name, *options, **more):
        host = self.start(name, *options, **more)
        wait_until(lambda: name in self.ready(), lambda: host.said() + self.log)
        return host

    def ready(self):
        return {each["host"]: each for each in status_of(self.root)["workers"] if each["state"] == "ready"}

    def run(self, prompt, *options, status=0):
        done = commonadk("run", self.root, prompt, *options, status=status)
        return (done.stderr if status else done.stdout).strip()

    @property
    def log(self):
        return (self.root / ".commonadk/fleet.log").read_text()

    @staticmethod
    def _stop(host):
        host.terminate()
        host.wait()
        assert "Traceback" not in host.said(), host.said()


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)
    for log in tmp_path.glob("common/.commonadk/fleet.log"):
        assert "\nTraceback" not in log.read_text(), log.read_text()  # a worker's own would have its name before it
