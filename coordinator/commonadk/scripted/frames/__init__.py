"""Strips the text that an SDK adds around a prompt or a result, so that one script serves every runtime.

Each module has `unframe(request)`, which leaves another SDK's request alone. `request.body` stays as it came.
"""

from commonadk.scripted.exchange import Request

from . import claude, crewai, google_adk


def unframe(request: Request) -> None:
    for sdk in claude, crewai, google_adk:
        sdk.unframe(request)
