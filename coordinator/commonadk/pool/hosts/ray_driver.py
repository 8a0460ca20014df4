"""Ray's driver: `python -m commonadk.pool.hosts.ray_driver RAY_ADDRESS COORDINATOR_ADDRESS`.

Each line of standard input names all the actors that there should be. They are this process's, and end with it.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from typing import Any

import ray

from commonadk.network.addresses import join_address, split_address

from .ray_placer import ALL, FAILURE

_CONNECT_SECONDS = 30  # Ray itself would try for many minutes


class HostActor:
    """The actor. It runs one `commonadk worker`, and dies with it, so that Ray starts both again."""

    def __init__(self, address: str, runtime: str, key: str) -> None:
        from commonadk.environments.process import reaped

        reading, writing = os.pipe()  # so that the key is on no disk and no command line
        with os.fdopen(writing, "w") as pipe:
            pipe.write(key)
        flags = "--connect", address, "--runtime", runtime, "--key", f"/dev/fd/{reading}"
        command = reaped([sys.executable, "-P", "-m", "commonadk", "worker", *flags])
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[reading], start_new_session=True)
        os.close(reading)
        threading.Thread(target=lambda: os._exit(self._process.wait() or 1), daemon=True).start()

    def exists(self) -> None:
        pass


def main(cluster: str, listening: str) -> None:
    orders: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(orders,), daemon=True).start()
    (impatience := threading.Timer(_CONNECT_SECONDS, _give_up, [cluster, f"no answer in {_CONNECT_SECONDS} s"])).start()
    try:
        ray.init(cluster)
    except Exception as error:
        _give_up(cluster, error)
    impatience.cancel()
    host, port = split_address(listening)
    if host in ("0.0.0.0", "::"):
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    address = join_address(host, port)
    actor_class = ray.remote(max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD")(HostActor)
    actors: dict[str, Any] = {}
    while True:
        wanted = json.loads(orders.get())
        for name in actors.keys() - wanted.keys():
            if actor := actors.pop(name):
                ray.kill(actor)
        for name, (runtime, options, key) in wanted.items():
            if name not in actors:
                actors[name] = _place(actor_class, address, runtime, options, key)


def _place(actor_class: Any, address: str, runtime: str, options: dict[str, Any], key: str) -> Any:
    def report(error: BaseException | None) -> None:
        if error and "ray.kill" not in str(error):
            _fail(runtime, f"Ray could not start a worker for {runtime}: {str(error).strip().splitlines()[-1]}")

    try:
        actor = actor_class.options(**options).remote(address, runtime, key)
    except (ValueError, TypeError) as error:
        return report(error)
    actor.exists.remote().future().add_done_callback(lambda done: report(done.exception()))
    return actor


def _read(orders: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        orders.put(line)
    os._exit(0)


def _fail(runtime: str, cause: str) -> None:
    print(f"\n{FAILURE}{runtime} {' '.join(cause.split()):.500}", flush=True)


def _give_up(cluster: str, cause: object) -> None:
    _fail(ALL, f"cannot connect to Ray at {cluster}: {cause}")
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
