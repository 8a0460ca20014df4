"""A project's private folder: its log, and the locked file that says where its fleet listens."""

import contextlib
import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from commonadk.errors import FleetError
from commonadk_protocol import codec

FORMAT_VERSION = 1
LOG_NAME = "fleet.log"
_MAX_SOCKET_PATH = 100  # the kernel allows 107 bytes on Linux and 103 on macOS


@dataclass(frozen=True)
class FleetRecord:
    pid: int
    address: str
    protocol: int = codec.VERSION
    journal: str | None = None
    """The address of a shared journal, without its login."""


def socket_folder() -> Path:
    """Make a folder of mode 0700 for sockets, as not every system honours a socket file's own mode."""
    import tempfile

    fits = len(os.fsencode(tempfile.gettempdir())) + len("/commonadk-12345678/workers") <= _MAX_SOCKET_PATH
    return Path(tempfile.mkdtemp(prefix="commonadk-", dir=None if fits else "/tmp"))


def remove_sockets(folder: Path) -> None:
    for path in folder / "clients", folder / "workers":
        if path.is_socket():
            path.unlink()
    with contextlib.suppress(FileNotFoundError):
        folder.rmdir()


class StateFolder:
    def __init__(self, root: Path, within: str | None = None) -> None:
        """`within` takes the place of COMMONADK_STATE_DIR."""
        self._root = root
        self.folder = root / ".commonadk"
        if shared := within or os.environ.get("COMMONADK_STATE_DIR"):  # it may be set once for many projects
            digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
            self.folder = Path(shared).expanduser().absolute() / f"{root.parent.name}-{digest}"
        self.log = self.folder / LOG_NAME
        self._record = self.folder / "fleet.json"

    def create(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.chmod(0o700)
            if not (ignore := self.folder / ".gitignore").exists():
                ignore.write_text("*\n")
        except OSError as error:
            message = f"cannot write to {self.folder}: {error.strerror}; COMMONADK_STATE_DIR chooses another place"
            raise FleetError(message) from None

    def remove_scratch(self) -> None:
        """Delete this folder and its root, for a temporary root that was made only to hold it."""
        import shutil

        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._root.rmdir()

    def claim(self, record: FleetRecord) -> bool:
        """Become the project's one fleet, for the life of this process. False if there is one already.

        The kernel frees the lock however the process ends. It also frees it if this process closes
        any descriptor of the file, so a coordinator must never call `running()`.
        """
        descriptor = os.open(self._record, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.lockf(descriptor, os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            os.close(descriptor)
            return False
        with contextlib.suppress(ValueError, KeyError, OSError):  # the sockets of a coordinator that was killed
            remove_sockets(Path(json.loads(os.pread(descriptor, 4096, 0))["address"].removeprefix("ipc://")).parent)
        os.ftruncate(descriptor, 0)
        os.write(descriptor, json.dumps({"format_version": FORMAT_VERSION, **asdict(record)}).encode())
        self._claimed = os.fstat(descriptor)
        return True

    def keep_claim(self, record: FleetRecord) -> bool:
        """Claim again if the folder was deleted, as by `git clean`. Otherwise no command could find the fleet."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self._claimed, self._record.stat()):
                return True
        with contextlib.suppress(OSError, FleetError):
            if self._root.is_dir():
                self.create()
                return self.claim(record)
        return False

    def running(self) -> FleetRecord | None:
        try:
            file = self._record.open("r+b")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise FleetError(f"cannot open {self._record}: {error.strerror}; is this another user's fleet?") from None
        with file:
            for _ in range(200):  # a new holder writes its record just after it takes the lock
                with contextlib.suppress(BlockingIOError, PermissionError):
                    os.lockf(file.fileno(), os.F_TEST, 0)
                    return None
                with contextlib.suppress(ValueError, KeyError, ProcessLookupError):
                    data = json.loads(os.pread(file.fileno(), 4096, 0))
                    os.kill(data["pid"], 0)
                    return FleetRecord(data["pid"], data["address"], data["protocol"], data.get("journal"))
                time.sleep(0.01)
        raise FleetError(f"{self._record} is locked by a process that cannot be reached from here")
