"""One module for each SDK. It imports no more than the SDK itself, since the environment is the user's. It has:

def accepts(given) -> bool        # whether this is an agent of the SDK, and not a factory for one
async def run(turn, agent) -> Any # runs it on `turn.prompt` or `turn.input`, and returns the answer
def install_gate() -> None        # routes tool calls through `turn.call`. It raises ImportError or AttributeError on
                                  # a version that is too old, and the agent then runs without the gate
async def tools(agent) -> dict[str, bool]   # its tools' names, and whether the gate can hold each

and may have:

def is_shareable(agent) -> bool   # False if one object cannot serve two turns at once. They then take turns
def position() -> tuple[str | None, str]   # the inner agent whose code is running, and the scope (see `Turn.save`)
def attempts() -> list[Attempt]   # the running work that the SDK may begin anew, outermost first
def needs(agent) -> list[Need]    # for a plain function: what it may use its `Context` for
def build(factory) -> Any         # calls a factory that takes arguments
def data_folder() -> Path | None  # where the SDK keeps files of its own open
HOUSEKEEPING: tuple[str, ...]     # modules of the SDK whose own input and output may be repeated
VOLATILE: re.Pattern[str]         # text that the SDK adds to a user's message, and that differs when run again
MODEL_CLIENTS: tuple[str, ...]    # modules of the SDK that can read the usage event that ends a stream
"""
