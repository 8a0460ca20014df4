"""Serves a script."""

import asyncio
import resource
import sys

from orders import serve

from commonadk import ScriptedModel


async def address():
    return model.url


resource.setrlimit(resource.RLIMIT_NOFILE, (8_192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
with ScriptedModel(sys.argv[1], keep_requests=False) as model:
    asyncio.run(serve(address))
