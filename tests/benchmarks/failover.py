"""From a signal to a coordinator, until another has run its run's next tool: seconds, beside the 20 promised"""

import contextlib
import os
import signal

from commonadk.conformance.kit.ledger import CLERK, Ledger, call
from commonadk.conformance.kit.projects import write_project, write_script
from commonadk.conformance.kit.waiting import wait_until
from support.machines import Machine
from support.postgres import Postgres

from .figures import Row, seconds

_PROMISED_SECONDS = 20


def measure(folder, _runtimes, rounds):
    root = write_project(folder, {"a": CLERK})
    script = write_script(folder / "script.yaml", {"a": [call("hold on"), call("pay after"), "Paid."]})
    with Postgres(is_durable=True) as server:
        for name, sent in ("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP):
            taken = [_round(root, script, server.url(server.new_database()), sent) for _ in range(rounds)]
            yield Row(name, "s", taken, [_PROMISED_SECONDS] * rounds, 1)


def _round(root, script, url, sent):
    ledger = Ledger(root.parent / "ledger")
    one, two = (Machine(root, name, COMMONADK_JOURNAL=url, LEDGER=str(ledger.path)) for name in ("one", "two"))
    with two.up("--scripted", script), one.up("--scripted", script) as pid:
        one.command("run", "Go.", "--detach")
        wait_until(lambda: "hold on" in ledger.lines)
        os.kill(pid, sent)
        try:
            return seconds(wait_until, lambda: "pay after" in ledger.lines)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
