"""How a user runs what `build()` gives."""

from langgraph.graph.state import CompiledStateGraph

TYPES = (CompiledStateGraph,)
REFUSES = set()


def run(native, prompt):
    return native.invoke({"messages": [{"role": "user", "content": prompt}]})["messages"][-1].text
