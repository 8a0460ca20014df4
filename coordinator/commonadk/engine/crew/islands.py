"""Which agents are built together as one native graph."""

from collections.abc import Callable

from commonadk.engine.turns.structured_output import asking_for
from commonadk_protocol.messages import AgentDefinition, Graph

from .crew import Crew
from .tools import CrewTool


def whole_graph(crew: Crew, root: str) -> Graph:
    """For `build()`: `root` and all that it reaches."""
    return _graph(crew, root, lambda source, tool: True)


def island_of(crew: Crew, root: str) -> Graph:
    """`root` and all that its SDK can reach in a run. The edges that leave stay brokered tools."""
    return _graph(crew, root, lambda source, tool: _stays_inside(crew, source, tool))


def obstacle(crew: Crew, agent: str) -> str | None:
    """Why an SDK cannot take the edges to or from this agent itself."""
    member = crew.member(agent)
    if not member.runtime.builds_graphs:
        return f"{member.runtime.name} has no native objects"
    keys = {
        "`options` or `configure`": member.options is not None,
        "an `output_schema`": crew.project.agents[agent].config.output_schema,
        "`compaction`": member.compaction,
        "a backup model": member.first_model.backups,
        "a `background` edge": any(tool.edge and tool.edge.background for tool in member.tools.values()),
    }
    return next((f"it has {key}" for key, is_set in keys.items() if is_set), None)


def _graph(crew: Crew, root: str, is_inner: Callable[[str, CrewTool], bool]) -> Graph:
    limits = crew.project.config.limits
    graph = Graph(agents=[], tool_timeout=limits.tool_timeout, max_model_calls=limits.max_model_calls)
    names = [root]
    for name in names:
        member, config, tools = crew.member(name), crew.project.agents[name].config, []
        for tool in member.tools.values():
            if tool.edge and is_inner(name, tool):
                graph.edges.setdefault(name, []).append(tool.as_inner_edge())
                names += [tool.edge.to] if tool.edge.to not in names else []
            else:
                tools.append(tool.definition)
        said = {
            "description": config.description,
            "instructions": asking_for(config.output_schema, member.instructions),
        }
        graph.agents.append(
            AgentDefinition(agent=name, **said, model=member.model.spec, tools=tools, options=member.options)
        )
    return graph


def _stays_inside(crew: Crew, source: str, tool: CrewTool) -> bool:
    """No SDK can return a delegate's answer once that delegate has handed off to an agent outside its graph."""
    assert tool.edge
    returns = tool.edge.kind == "delegate" or not crew.member(source).runtime.has_handoffs
    onward = crew.reachable(tool.edge.to, only="handoff") if returns else []
    return _can_be_wired(crew, source, tool) and all(
        _can_be_wired(crew, agent, handoff)
        for agent in onward
        for handoff in crew.member(agent).tools.values()
        if handoff.edge and handoff.edge.kind == "handoff"
    )


def _can_be_wired(crew: Crew, source: str, tool: CrewTool) -> bool:
    edge = tool.edge
    assert edge
    if tool.needs_approval or edge.after or edge.review or edge.delivers or edge.asks:
        return False
    return crew.placement.together(source, edge.to) and not (obstacle(crew, source) or obstacle(crew, edge.to))
