"""Runs the command on a terminal."""

import contextlib
import os
import pty
import subprocess


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self._process, self._unread = descriptor, process, b""

    def type_after(self, prompt, keys):
        while prompt.encode() not in self._unread:
            self._unread += os.read(self._descriptor, 4096)
        self._unread = self._unread.partition(prompt.encode())[2]
        self.type(keys)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def rest(self):
        """All that it writes from here to its end."""
        with contextlib.suppress(OSError):
            while data := os.read(self._descriptor, 4096):
                self._unread += data
        return self._unread.decode()

    def ending(self):
        return self._process.stdout.read(), self._process.wait()


@contextlib.contextmanager
def on_terminal(*arguments, script="script.yaml"):
    """Standard output is still a pipe, as in `answer=$(commonadk run ...)`."""
    ours, theirs = pty.openpty()
    command = ["commonadk", *arguments, *(["--scripted", script] if script else [])]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, text=True) as process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
