"""Machines of this one's making: network namespaces with no route out, joined by veth pairs."""

import contextlib
import subprocess


class Machine:
    def __init__(self, stack, *unshare):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen([*unshare, "--net", "sh", "-c", "echo; cat"], **pipes))
        assert holder.stdout.readline(), "this test needs Linux, and the right to make namespaces"
        self.pid = holder.pid
        self.inside = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run([*self.inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network:
    """Every machine has a cable to the hub, whose address is HUB."""

    HUB = "10.77.0.1"

    def __init__(self, stack):
        self._stack, self._machines = stack, []
        self.hub = Machine(stack, "unshare", "--user", "--map-root-user")
        self.hub.ip(f"address add {self.HUB}/32 dev lo")

    def add(self):
        self._machines.append(machine := Machine(self._stack, *self.hub.inside, "unshare"))
        number = len(self._machines)
        machine.cable, machine.address = f"cable{number}", f"10.77.{number}.2"
        self.hub.ip(
            f"link add {machine.cable} type veth peer name eth0 netns {machine.pid}",
            f"address add 10.77.{number}.1/24 dev {machine.cable}",
        )
        machine.ip(f"address add {machine.address}/24 dev eth0", "link set eth0 up")
        machine.ip(f"route add {self.HUB} via 10.77.{number}.1 onlink dev eth0")
        self.plug(machine)
        return machine

    def plug(self, machine, is_in=True):
        self.hub.ip(f"link set {machine.cable} {'up' if is_in else 'down'}")


@contextlib.contextmanager
def a_network():
    with contextlib.ExitStack() as stack:
        yield Network(stack)
