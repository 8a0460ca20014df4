"""TCP addresses as people write them."""

import contextlib
import socket
from urllib.parse import urlsplit

from commonadk.errors import InvalidRequest


def split_address(written: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in (text := written.strip()) else f"tcp://{text}")
        if url.scheme == "tcp" and url.hostname and url.port is not None and not (url.path.strip("/") or url.username):
            return ("0.0.0.0" if url.hostname == "*" else url.hostname), url.port
    raise InvalidRequest(f"{written!r:.100} is no address such as tcp://10.0.0.5:7700")


def join_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def resolved(written: str) -> str:
    """The address with its host as an IP. Raises OSError.

    ZeroMQ cannot bind to a host name, and does not report a name that it fails to look up.
    """
    host, port = split_address(written)
    found = sorted(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda each: each[0])  # IPv4 first
    return join_address(str(found[0][4][0]), port)
