"""One adapter for each SDK. It makes the SDK's own objects, and has the SDK's own runner run them.

    def connect(model: Model) -> object           # the SDK's model object; may block, and is reused as `agent.client`
    def build(root: Agent) -> object              # the SDK's agent, for a turn or for `project.build()`
    async def run(turn: Turn, built) -> object    # runs that on `turn.history`, and returns the SDK's answer
    def tool_object(given) -> ToolObject | None   # optional: recognises the SDK's own kind of tool in a tools.py

`SHARED = True` says that what `build` returns holds no conversation, so that many turns can run it at once.
`IMPORTED_LATE` lists modules that the SDK imports only during a first turn, which every fork would do again.

An adapter reports no model call, since the gateway sees them. It has to put every tool behind `Agent.gate`.
"""
