"""The builtin tools as a model sees them. Each is the type of its arguments, and its docstring is for the model."""

import inspect
import json
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BaseModel, ConfigDict, Field

from commonadk_protocol.arguments import validated
from commonadk_protocol.messages import BrokeredTool


def _without_titles(schema: dict[str, Any]) -> None:
    for part in schema, *schema["properties"].values():
        part.pop("title", None)


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, json_schema_extra=_without_titles)


class Builtin(Arguments):
    name: ClassVar[str]
    repeat: ClassVar[Literal["freely", "if asked", "never"]] = "freely"
    """After an interruption: whether a call that was cut short runs again, or one that a model makes anew."""

    @classmethod
    @cache
    def definition(cls) -> BrokeredTool:
        schema = cls.model_json_schema()
        del schema["description"]
        return BrokeredTool(name=cls.name, description=" ".join((inspect.getdoc(cls) or "").split()), parameters=schema)

    @classmethod
    def read(cls, arguments: dict[str, Any]) -> Self:
        """Raises ValueError. Models send null for what they mean to leave out."""
        try:
            return validated(cls, json.dumps({name: value for name, value in arguments.items() if value is not None}))
        except pydantic.ValidationError as error:
            raise ValueError("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())) from None


Text = Annotated[str, Field(min_length=1)]
Line = Annotated[int, Field(ge=0, lt=2**31, description="The first line to read, counted from 1.")]


class LoadSkill(Builtin):
    """Get a skill's instructions and the names of its files or, with `file`, one of those files."""

    name = "load_skill"
    skill: Text
    file: str = ""
    from_line: Line = 1


class ReadFile(Builtin):
    """Read a text file of the workspace, a folder that you share with the other agents."""

    name = "read_file"
    path: Text
    from_line: Line = 1


class WriteFile(Builtin):
    """Create or replace a text file of the workspace. Its folders are made as needed."""

    name = "write_file"
    path: Text
    content: str


class EditFile(Builtin):
    """Replace `old` with `new` in a file of the workspace. `old` must be there exactly once, unless `everywhere`."""

    name = "edit_file"
    repeat = "if asked"
    path: Text
    old: Text
    new: str
    everywhere: bool = False


class ListFiles(Builtin):
    """List the files of the workspace, or of one of its folders, with their sizes."""

    name = "list_files"
    path: str = ""


class Execute(Builtin):
    """Run a shell command in the workspace, and get what it prints. All that it starts ends with it."""

    name = "execute"
    repeat = "never"
    command: Text


class PlanStep(Arguments):
    step: Annotated[str, Field(min_length=1, max_length=1_000)]
    status: Literal["pending", "in_progress", "done"] = "pending"


class Plan(Builtin):
    """Keep your plan for work of several steps. Give all the `steps` to replace it, and do so as each one's status
    changes. Give none to read it. It lasts for the whole session, and the user sees it."""

    name = "plan"
    steps: Annotated[list[PlanStep], Field(max_length=200)] = []


class Spawn(Builtin):
    """Make a helper for one task, and get its answer. It sees only what you give it here."""

    name = "spawn"
    repeat = "never"
    task: Text
    instructions: str = Field("", description="Its role, and how it is to work.")
    tools: list[str] = Field([], description="Those of yours that it may use. It has no others.")
    model: str = Field("", description="Yours, unless given.")


class WaitForTasks(Builtin):
    """Wait for background tasks, and get their results. A result also comes by itself once it is ready."""

    name = "wait_for_tasks"
    tasks: list[str] = Field([], description="Their ids. Without any, all whose results you have not had.")
    first: bool = Field(False, description="Return as soon as one has ended.")


class CancelTask(Builtin):
    """Stop a background task. What it has already done stays done."""

    name = "cancel_task"
    task: Text


class ReadLongResult(Builtin):
    """Read more of a result that was cut."""

    name = "read_long_result"
    id: Text
    start: int = Field(0, ge=0, lt=2**31, description="The character to begin at.")
    find: str = Field("", description="Skip to the next place that has this exact text.")


BUILTINS = {kind.name: kind for kind in Builtin.__subclasses__()}
