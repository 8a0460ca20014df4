"""The entries of `approval:`, and the names that a `when:` can use."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from commonadk.errors import suggest
from commonadk_protocol.clients import ROLES, Role

from .expressions import CONTEXT_FIELDS, Unevaluable, expression
from .files.fields import Condition, Name, Section
from .tools.spec import ToolSpec

ALWAYS = "true"
"""The condition of a rule that has none."""


class ApprovalRule(Section):
    tool: Name
    """The tool or the edge. Its name alone is short for this."""
    when: Condition | None = None
    """An expression on the call's validated arguments and its context. The call waits unless that is false."""
    role: Literal["approver", "admin"] | None = None
    """The least role with which a server's user may grant it. The run's own user then cannot, whatever their role."""


def _rule_or_name(given: Any) -> Any:
    if not isinstance(given, str | dict | ApprovalRule) or not given:
        raise ValueError("each item must be a tool's name, or have `tool` with `when` or `role`")
    return ApprovalRule.model_validate(given) if isinstance(given, dict) else given


Approval = Annotated[ApprovalRule | Name, BeforeValidator(_rule_or_name)]


def rules_of(listed: list[Any]) -> list[ApprovalRule]:
    return [ApprovalRule(tool=each) if isinstance(each, str) else ApprovalRule.model_validate(each) for each in listed]


def conditions_of(rules: list[ApprovalRule]) -> list[str]:
    """For the rules of one tool. There are none if each call waits, and needs the same role."""
    given = [rule.when for rule in rules if rule.when]
    if len(given) == len(rules):
        return given
    return [*given, ALWAYS] if any(rule.when and rule.role for rule in rules) else []


def role_for(rules: list[ApprovalRule], arguments: Mapping[str, Any] | None, context: Mapping[str, Any]) -> Role | None:
    """The highest role among the rules of one tool that are not known to be false for this call."""

    def applies(rule: ApprovalRule) -> bool:
        try:
            return not rule.when or arguments is None or must_ask(rule.when, arguments, context)
        except Unevaluable:
            return True

    return max((rule.role for rule in rules if rule.role and applies(rule)), key=ROLES.index, default=None)


def condition_problems(listed: list[Any], tools: list[ToolSpec], edges: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """Each problem, with its rule's index. `edges` has each edge's type by its label.

    Only a worker or a server knows some tools' parameters. If a name in their rules is wrong, each call waits.
    """
    known = {label: ["message"] * (kind == "delegate") for label, kind in edges.items()} | {"execute": ["command"]}
    for tool in (tool for tool in tools if tool.has_docstring):
        known[tool.name] = [parameter.name for parameter in tool.parameters if not parameter.is_context]
    for index, rule in enumerate(rules_of(listed)):
        if rule.tool in known:
            yield from ((index, problem) for problem in _name_problems(rule, known[rule.tool]))


def _name_problems(rule: ApprovalRule, parameters: Collection[str]) -> Iterator[str]:
    """The names in `when:` that a tool with these parameters cannot supply."""
    scopes = {"arguments": parameters, "context": CONTEXT_FIELDS}
    for name, field in expression(rule.when).references if rule.when else ():
        if name in parameters and name in CONTEXT_FIELDS:
            yield _ambiguous(name)
        elif name in scopes and name in parameters and field not in scopes[name]:
            yield f"write `arguments.{name}` for the argument `{name}`"
        elif name in scopes:
            if field and field not in scopes[name]:
                yield f"`{name}` has no `{field}`{suggest(field, scopes[name])}"
        elif name not in (known := [*parameters, *CONTEXT_FIELDS]):
            yield f"`{name}` is no parameter of {rule.tool}, nor a field of the context{suggest(name, known)}"


def must_ask(when: str, arguments: Mapping[str, Any], context: Mapping[str, Any]) -> bool:
    """Raises Unevaluable. A model writes the arguments, so none stands in for the context's field of its name."""
    condition = expression(when)
    for name, _ in condition.references:
        if name in arguments and name in CONTEXT_FIELDS:
            raise Unevaluable(_ambiguous(name))
    return condition.holds({**arguments, **context, "arguments": arguments, "context": context})


def _ambiguous(name: str) -> str:
    return f"`{name}` is both an argument and a part of the context; write `arguments.{name}` or `context.{name}`"
