"""One coordinator for the tests of a module, though each writes a project of its own.

`Fleet(root)` attaches to it. It replaces a worker whose files have changed, and forks the new one from the same fork
server, so the SDK is imported once.
"""

import shutil

from commonadk import Fleet, loop_thread
from commonadk.client.launcher import Launcher
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import until
from commonadk.project.state_folder import StateFolder


class SharedFleet:
    """Its project is `common/` in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self._root = write_project(folder / "common", {"a": {}})
        self._state = StateFolder(self._root).folder
        self._launcher = Launcher(self._root, "shared")

    def __enter__(self):
        loop_thread.wait(self._launcher.address())
        return self

    def __exit__(self, *_):
        loop_thread.wait(self._launcher.stop())

    def clear(self):
        """Leave no run, no session and no file for the next test to find."""
        assert self._launcher.process.poll() is None, "a test that ends its coordinator needs the mark `own_fleet`"
        loop_thread.wait(self._clear_journal())
        loop_thread.wait(self._until_loaded())
        for path in {*self.folder.iterdir(), *self._root.iterdir()} - {self._root, self._state}:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    async def _until_loaded(self):
        """A worker that is being restarted after a kill would load files that are half gone."""

        async def has_loaded():
            workers = (await fleet.status())["workers"]
            return not any(worker["state"] == "restarting" and worker["pid"] for worker in workers)

        async with Fleet(self._root) as fleet:
            await until(has_loaded)

    async def _clear_journal(self):
        runs = Fleet(self._root).runs

        async def is_empty():
            for run in await runs.list():
                if run["status"] in ("waiting", "interrupted"):
                    await runs.cancel(run["run_id"])
            await runs.prune(keep=0, sessions=True)
            return not await runs.list()

        await until(is_empty)  # a run whose client has left is still being cancelled
