"""Checks the addresses that an operator gives."""

import ipaddress
from urllib.parse import SplitResult, urlsplit

from commonadk.errors import InvalidRequest

_USUAL_PORTS = {"http": 80, "https": 443}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def address(flag: str, written: str) -> SplitResult:
    try:
        url = urlsplit(written.strip())
        if url.scheme in _USUAL_PORTS and url.hostname and url.port != 0 and not (url.username or "*" in url.netloc):
            return url
    except ValueError:
        pass
    raise InvalidRequest(f"{flag} takes one address, such as https://example.com or http://localhost:3000")


def origin(written: str) -> str:
    """In the form of a browser's `Origin` header."""
    url = address("--allow-origin", written)
    return f"{url.scheme}://{url.netloc.lower().removesuffix(f':{_USUAL_PORTS[url.scheme]}')}"
