"""What an existing agent's code gets from `import commonadk`, and from `input()`."""

import builtins
import sys
from types import ModuleType

from .turn import current_turn


def install() -> None:
    module = sys.modules["commonadk"] = ModuleType("commonadk", "The crew that this agent is a member of.")
    vars(module).update(delegate=delegate, delegate_async=delegate_async)
    builtins.input = _input


def delegate(agent: str, message: str) -> str:
    turn = current_turn()
    return turn.wait(turn.delegate(agent, message))


async def delegate_async(agent: str, message: str) -> str:
    return await current_turn().delegate(agent, message)


def _input(prompt: object = "", /) -> str:
    turn = current_turn()
    return turn.wait(turn.question(str(prompt)))
