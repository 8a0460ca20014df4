"""A delegate hop of 1 KB each way, 64 in flight: CPU over all processes"""

import contextlib
import os
from functools import partial

from commonadk.conformance.kit.projects import write, write_project
from support.commands import commonadk
from support.machine import INSTALLER_VARIABLES

from .figures import Row, interleaved
from .processes import PROGRAMS, Program, peer_python

IN_FLIGHT = 64


def measure(folder, _runtimes, rounds):
    autogen = peer_python("autogen", "autogen-ext[grpc]==0.7.5")
    a2a = peer_python("a2a", "a2a-sdk[http-server]==1.4.1", "uvicorn")
    root, plugged_in = _crew(folder)
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Program("fleet", root, variables=plugged_in))
        peers = [
            partial(_each, stack.enter_context(program), hops, count=hops, at_once=IN_FLIGHT)
            for program, hops in (
                (Program("hop_autogen", python=autogen), 3_200),
                (Program("hop_a2a", python=a2a), 640),
                (Program("hop_zmq", folder), 32_000),
            )
        ]
        fanned = partial(_each, ours, 3_200, prompt=f"{IN_FLIGHT} 10", expect="640", count=5)
        apart = partial(_each, ours, 3_200, prompt="1 50", expect="50", count=IN_FLIGHT, at_once=IN_FLIGHT)
        fanned, apart, autogen, a2a, floor = interleaved(rounds, fanned, apart, *peers)
    for name, taken in ("64 calls of one reply", fanned), ("64 runs, with the caller's own step", apart):
        yield Row(f"{name} / AutoGen", "us", taken, autogen, 0.45)
        yield Row(f"{name} / A2A", "us", taken, a2a, 1 / 10)
        yield Row(f"{name} / bare pyzmq", "us", taken, floor)


def _each(program, hops, **order):
    return program.cpu_for(**order) / hops * 1e6


def _crew(folder):
    """A plugin that delegates with no model, and `mock`, which without an address repeats what it is told."""
    write(folder / "site/hop-1.dist-info/METADATA", "Name: hop\nVersion: 1\n")
    write(folder / "site/hop-1.dist-info/entry_points.txt", "[commonadk.runtimes]\nhop-caller = hop_caller\n")
    plugged_in = {
        "PYTHONPATH": os.pathsep.join(map(str, (folder / "site", PROGRAMS / "plugin"))),
        "OPENAI_BASE_URL": "",
    }
    agents, edges = {"caller": {"runtime": "hop-caller"}, "echo": {}}, [("caller", "delegate", "echo")]
    root = write_project(folder / "common", agents, edges, limits={"max_model_calls": 1_000})
    installer = INSTALLER_VARIABLES | {"PATH": os.environ["PATH"]}
    commonadk("env", "sync", root, env=os.environ | {"UV_OFFLINE": "0"} | installer | plugged_in)
    return root, plugged_in
