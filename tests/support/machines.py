"""Fleets that share only their journal, as on several machines: each has a state folder of its own."""

import contextlib
import os
from unittest import mock

from commonadk import Fleet

from .commands import commonadk, json_of


class Machine:
    def __init__(self, root, name, **variables):
        self.root = root
        self.variables = {"COMMONADK_STATE_DIR": str(root.parent / name), **variables}

    @property
    def env(self):
        return os.environ | self.variables

    def command(self, name, *arguments, **options):
        return commonadk(*name.split(), self.root, *arguments, env=self.env, **options)

    def json(self, name, *arguments, **options):
        return json_of(*name.split(), self.root, *arguments, env=self.env, **options)

    @contextlib.contextmanager
    def up(self, *options):
        """Yields the coordinator's pid."""
        try:
            self.command("up", "-d", *options)
            yield self.json("status")["coordinator"]["pid"]
        finally:
            self.command("down", "--drain", 0)

    @contextlib.asynccontextmanager
    async def fleet(self, **options):
        with mock.patch.dict(os.environ, self.variables):
            fleet = await Fleet(self.root, **options).__aenter__()
        try:
            yield fleet
        finally:
            await fleet.__aexit__()
