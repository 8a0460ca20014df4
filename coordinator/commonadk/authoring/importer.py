"""`import`: makes an agent of each skill in a library."""

from pathlib import Path

from commonadk.errors import InvalidRequest, suggest
from commonadk.project.files.report import Report
from commonadk.project.files.skill import frontmatter_span
from commonadk.project.loader import find_file, load_with_warnings
from commonadk.project.location import find_root

from .changes import FileChanges, changing, is_in_use
from .library import Library, LibrarySkill
from .names import free_name
from .yaml_edits import set_value

DEFAULT_MODEL = "anthropic/claude-sonnet-5"


def import_skills(
    library: Path, folder: Path, entry: str | None, name: str | None, model: str | None
) -> tuple[dict[str, LibrarySkill], list[str]]:
    """Import the skills, and return the new agents by name, and warnings."""
    if not library.is_dir():
        raise InvalidRequest(f"{library}: no such folder")
    root = find_root(folder) if folder.is_dir() else folder.resolve()
    exists = is_in_use(root)
    if library.resolve() == root:
        raise InvalidRequest("the library and the project must be different folders")
    old = list(load_with_warnings(root)[0].agents) if exists else []
    report = Report()
    skills = Library(library, root, report).skills()
    report.raise_errors()
    if not skills:
        raise InvalidRequest(f"no skills in {library}: it has no SKILL.md, and no other Markdown file at the top")
    taken = {path.name.lower() for path in root.iterdir()} if exists else set()
    agents = {free_name(skill.name, taken): skill for skill in skills}
    if entry and entry not in (known := [*old, *agents]):
        raise InvalidRequest(f"--entry: there is no agent `{entry}`{suggest(entry, known)}")

    with changing() as changes:
        for agent, skill in agents.items():
            _write_agent(changes, root / agent, skill, report)
        if not exists:
            _write_project(changes, root, name or library.resolve().name, entry or min(agents), model or DEFAULT_MODEL)
        elif entry:
            for path in find_file(root, "config.yaml"), find_file(root, "interactions.yaml"):
                changes.write(path, set_value(path.read_bytes().decode(), "entry", entry))
        changes.render(root)
    unused = ["--name and --model apply only to a new project"] if exists and (name or model) else []
    return agents, report.warnings + unused


def _write_agent(changes: FileChanges, home: Path, skill: LibrarySkill, report: Report) -> None:
    text = skill.text
    if skill.has_name and (span := frontmatter_span(text)):
        text = text[: span[0]] + set_value(text[span[0] : span[1]], "name", home.name) + text[span[1] :]
    changes.write(home / "skill.md", text)
    config = {"name": home.name, "description": skill.description, "tools": [], "requires": {"env": []}}
    changes.write_yaml(home / "agent-config.yaml", config)
    for within, source in skill.files.items():
        kept = home / within
        if str(within).lower() in ("agent-config.yaml", "agent-config.yml"):
            kept = kept.with_name(f"{kept.name}.orig")
            report.warn(source, 0, f"kept as {kept.name}")
        changes.copy(source, kept)
    if not (home / "tools.py").exists():
        changes.write(
            home / "tools.py", '"""Functions defined here become tools once agent-config.yaml lists them."""\n'
        )


def _write_project(changes: FileChanges, root: Path, name: str, entry: str, model: str) -> None:
    aliases = {} if "/" in model else {"model_aliases": {model: DEFAULT_MODEL}}
    changes.write_yaml(
        root / "config.yaml", {"name": name, "entry": entry, "targets": [], "default_model": model, **aliases}
    )
    changes.write_yaml(root / "interactions.yaml", {"entry": entry, "edges": []})
