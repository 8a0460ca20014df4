"""Writes project folders."""

import ast
import textwrap

import yaml


def write_project(root, agents, edges=(), **config):
    """`agents` maps a name to its config, plus `skill`, `code` and `files`. The first is the entry.

    Unless `tools` is given, every public function of `code` is one. An edge is (from, type, to), and
    perhaps a mapping of more keys.
    """
    write(root / "config.yaml", {"name": "crew", "default_model": "openai/gpt-4o", "targets": ["mock"], **config})
    listed = [{"from": source, "to": to, "type": kind, **dict(*more)} for source, kind, to, *more in edges]
    write(root / "interactions.yaml", {"entry": next(iter(agents)), "edges": listed})
    for name, given in agents.items():
        settings = dict(given)
        code = textwrap.dedent(settings.pop("code", ""))
        if "entrypoint" not in settings:
            write(root / name / "skill.md", settings.pop("skill", f"You are {name}."))
            write(root / name / "tools.py", code)
        for path, text in settings.pop("files", {}).items():
            write(root / name / path, textwrap.dedent(text))
        if "tools" not in settings:
            functions = (n for n in ast.parse(code).body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
            settings["tools"] = [function.name for function in functions if not function.name.startswith("_")]
        write(root / name / "agent-config.yaml", {"name": name, **settings})
    return root


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_script(path, agents):
    return write(path, {"agents": agents})


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
