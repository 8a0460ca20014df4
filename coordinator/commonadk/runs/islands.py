"""Which agents can be built together as one native graph."""

from commonadk_protocol.messages import AgentSpec, Graph, InnerEdge

from .crew import Crew
from .output import asking_for
from .tools import Edge


def island_of(crew: Crew, root: str) -> Graph:
    """`root` and all that it reaches without leaving its worker. Edges that leave stay brokered tools."""
    names, agents = [root], []
    for name in names:
        member = crew.member(name)
        tools, edges = [], []
        for tool in member.tools.values():
            if tool.edge and _stays_inside(crew, name, tool.edge):
                edges.append(InnerEdge.model_validate({**vars(tool.edge), "tool": tool.offer}))
                names += [tool.edge.to] if tool.edge.to not in names else []
            else:
                tools.append(tool.offer)
        config = crew.project.agents[name].config
        agents.append(
            AgentSpec(
                agent=name,
                description=config.description,
                instructions=asking_for(config.output_schema, member.instructions),
                model=member.model.spec,
                tools=tools,
                edges=edges,
                options=member.options,
            )
        )
    limits = crew.project.config.limits
    return Graph(
        **dict(agents[0]), others=agents[1:], tool_timeout=limits.tool_timeout, max_model_calls=limits.max_model_calls
    )


def _stays_inside(crew: Crew, source: str, edge: Edge) -> bool:
    # No SDK can return a delegate's answer once that delegate has handed off to another SDK.
    ends = crew.reachable(edge.to, only="handoff") if edge.kind == "delegate" else [edge.to]
    return all(crew.placement.together(source, end) for end in ends)
