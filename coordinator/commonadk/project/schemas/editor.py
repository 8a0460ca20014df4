"""JSON Schemas of the three YAML files, for editors."""

from typing import Any

from docstring_parser.attrdoc import AttributeDocstrings
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from commonadk.environments.runtimes import RUNTIMES
from commonadk.project.config import AgentConfig, InteractionGraph, ModelParams, ProjectConfig, Target
from commonadk.project.files.fields import Section

MODELS: dict[str, type[Section]] = {
    "config": ProjectConfig,
    "interactions": InteractionGraph,
    "agent-config": AgentConfig,
}
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


def descriptions_of(model: type[BaseModel]) -> dict[str, str]:
    """Each key's docstring. pydantic could read them too, but would do so at every import."""
    own = (each for each in reversed(model.__mro__) if issubclass(each, BaseModel) and each.model_fields)
    found = {name: doc for each in own for name, doc in AttributeDocstrings().get_attr_docs(each).items()}
    fields = model.model_fields
    return {fields[name].alias or name: " ".join(text.split()) for name, (text, *_) in found.items()}


class _AsLoaded(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        made = super().model_schema(schema)
        for key, description in descriptions_of(schema["cls"]).items():
            made["properties"][key]["description"] = description
        return made

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        """Give bounds their JSON Schema names: behind a validator, pydantic leaves them as `gt`, `le` and so on."""
        made = super().generate_inner(schema)
        for name in made.keys() & _BOUNDS.keys():
            made[_BOUNDS[name]] = made.pop(name)
        return made

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """A key that has a default may be left empty."""
        made = super().default_schema(schema)
        notes: dict[str, Any] = {key: made.pop(key) for key in ("default", "description") if key in made}
        choices = made.pop("anyOf", None) or [made, {"type": "null"}]
        return {"anyOf": choices, **notes}


def editor_schema(name: str) -> dict[str, Any]:
    schema = MODELS[name].model_json_schema(schema_generator=_AsLoaded)
    properties = schema["properties"]
    if name == "agent-config":
        known = ModelParams.model_json_schema(schema_generator=_AsLoaded)["properties"]
        known["stop"]["anyOf"].insert(0, {"type": "string"})
        properties["model_params"]["anyOf"][0]["properties"] = known
        target = Target.model_json_schema(schema_generator=_AsLoaded)
        schema["$defs"] |= target.pop("$defs")
        properties["targets"]["anyOf"][0]["additionalProperties"] = {"anyOf": [target, {"type": "null"}]}
        properties["output_schema"]["anyOf"].insert(0, {"type": "string"})
        server = schema["$defs"]["McpServer"]["properties"]
        server["args"]["anyOf"][0]["items"] = {"type": ["string", "number"]}
        server["env"]["anyOf"][0]["additionalProperties"] = {"type": ["string", "integer", "boolean", "null"]}
        server["env"]["anyOf"].insert(0, {"type": "array", "items": {"type": "string"}})
        properties["mcp"]["anyOf"].insert(1, {"type": "object", "additionalProperties": {"type": "object"}})
        step = schema["$defs"]["FlowStep"]
        for group in "parallel", "loop", "steps":
            step["properties"][group]["anyOf"].insert(0, {"type": "string"})
        for condition in step["properties"]["if"], step["properties"]["until"]:
            condition["anyOf"].insert(0, {"type": "boolean"})
        sequence = {"type": "array", "items": {"$ref": "#/$defs/FlowStep"}}
        schema["$defs"]["FlowStep"] = {"anyOf": [{"type": "string"}, sequence, step]}
        properties["runtime"]["examples"] = sorted(RUNTIMES)  # plugins add others
        schema["$defs"]["Requires"]["properties"]["python"]["anyOf"].insert(0, {"type": "number"})
    elif name == "interactions":
        schema["type"] = ["object", "null"]  # the file may be empty
        edge = schema["$defs"]["InteractionEdge"]
        edge["properties"]["from_"] = edge["properties"]["from"]
        edge["required"].remove("from")
        edge["oneOf"] = [{"required": ["from"]}, {"required": ["from_"]}]
    return {"$schema": _AsLoaded.schema_dialect, **schema, "title": f"CommonADK {name}.yaml"}
