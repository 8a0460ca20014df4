"""Builds agents as an SDK's own objects, with their edges wired the SDK's own way.

There is one module for each SDK, named as in `runtimes/`, with two functions:

    def build(root: Agent) -> object                   # raises Unsupported for what the SDK cannot express
    async def run(native: object, prompt: str) -> str  # by the SDK's own runner; returns the answer

Nothing is relayed here: the SDK's own requests go out. See graph.py for what `build` is given.
"""
