"""What the user's code gets in a worker from `import commonadk` and, in an existing agent, from `input()`."""

import builtins
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec

from commonadk_protocol.context import Context
from commonadk_protocol.files import File

from .turn import current_turn


def install(is_existing: bool) -> None:
    """A tool whose environment has the whole package keeps that. Its `Context` and `File` are these too."""
    if is_existing or not ("commonadk" in sys.modules or find_spec("commonadk")):
        module = sys.modules["commonadk"] = module_from_spec(ModuleSpec("commonadk", None))
        vars(module).update(Context=Context, File=File, delegate=delegate, delegate_async=delegate_async)
    if is_existing:
        builtins.input = _input


def delegate(agent: str, message: str) -> str:
    turn = current_turn()
    return turn.wait(turn.delegate(agent, message))


async def delegate_async(agent: str, message: str) -> str:
    return await current_turn().delegate(agent, message)


def _input(prompt: object = "", /) -> str:
    turn = current_turn()
    return turn.wait(turn.question(str(prompt)))
