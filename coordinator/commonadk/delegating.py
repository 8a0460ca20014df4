"""`commonadk.delegate`, for editors to see and tests to patch. A worker gives an existing agent the real one."""

from .errors import InvalidRequest


def delegate(agent: str, message: str) -> str:
    """Give another agent of the crew a task, along a delegate edge, and return its answer. Raises if it fails."""
    raise InvalidRequest(f"`{agent}` can be given a task only by an agent with `entrypoint:`, within a run")


async def delegate_async(agent: str, message: str) -> str:
    """As `delegate`, without blocking the event loop."""
    return delegate(agent, message)
