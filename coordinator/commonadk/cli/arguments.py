"""Every command and flag. argparse, because typer's import alone would double the overhead of `run`."""

import argparse
import contextlib
from typing import Any

_EPILOG = "exit status: 0 finished, 1 failed or invalid, 2 wrong usage, 3 waiting for a person, 130 interrupted"
_KINDS = ("oldest", "locked", "newest")
_CREW = ("target", "pin", "locked", "scripted")
_TO_AN_END = (*_CREW, "follow", "quiet", "json")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"commonadk {version('commonadk')}")
        parser.exit()


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


def _count(text: str) -> int:
    if not (text.isascii() and text.strip().isdigit()):
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def _days(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of days, not {text!r}")


def _kinds(text: str) -> tuple[str, ...]:
    if (kinds := tuple(text.replace(",", " ").lower().split())) and {*kinds} <= {*_KINDS}:
        return kinds
    raise argparse.ArgumentTypeError(f"expected some of {','.join(_KINDS)}, not {text!r}")


def _group(commands: Any, name: str, summary: str) -> Any:
    parser = commands.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(title="commands", metavar="COMMAND", required=True)


def _command(group: Any, name: str, handler: str, summary: str, *shared: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = group.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    if "no dir" not in shared:
        parser.add_argument("dir", metavar="DIR", help="a common/ folder, or a folder holding one")
    parser.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help="show tracebacks")
    if "target" in shared:
        parser.add_argument("--target", metavar="RUNTIME", help="the runtime of agents that name none")
    if "targets" in shared:
        parser.add_argument("--target", metavar="RUNTIME", action="append", help="only this runtime; may be repeated")
    if "pin" in shared:
        pin = "use this version of a package, as in openai-agents==0.27.0; may be repeated"
        parser.add_argument("--pin", metavar="SPEC", action="append", default=[], help=pin)
    if "locked" in shared:
        parser.add_argument("--locked", action="store_true", help="fail if commonadk.lock is missing or out of date")
    if "scripted" in shared:
        parser.add_argument("--scripted", metavar="FILE", help="play this script instead of calling a model")
    if "talk" in shared:
        parser.add_argument("--agent", metavar="NAME", help="start with this agent instead of the entry")
        parser.add_argument("--model", metavar="MODEL", help="use this model for every agent")
        parser.add_argument("--session", metavar="ID", help="continue this conversation")
    if "run id" in shared:
        parser.add_argument("run_id", metavar="RUN_ID", help="the run's id, or its first few characters")
    if "request" in shared:
        parser.add_argument("--request", metavar="ID", help="which request is meant, if the run has had several")
    if "follow" in shared:
        parser.add_argument("--stream", action="store_true", help="print a line for each event, then the answer")
        parser.add_argument("--trace", metavar="FILE", help="write the run's events and totals as JSON")
    if "quiet" in shared:
        parser.add_argument("-q", "--quiet", action="store_true", help="show no live tree on a terminal")
    if "json" in shared:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _add_authoring(commands: Any) -> None:
    init = _command(commands, "init", "author:init", "create a small project that runs at once", "no dir")
    init.add_argument("dir", metavar="DIR", nargs="?", default=".", help="where to put its common/ folder")

    new = _command(commands, "new", "author:new", "add an agent to a project")
    new.add_argument("name", metavar="NAME", help="the agent's name")
    new.add_argument("--from", dest="source", metavar="AGENT", help="add an edge to it from this agent")
    new.add_argument("--type", choices=("delegate", "handoff"), help="the edge's type; delegate by default")

    skills = _command(commands, "import", "author:import_", "make an agent of each skill in a library", "no dir")
    skills.add_argument("library", metavar="SKILLS", help="a folder with SKILL.md files, or Markdown files at its top")
    skills.add_argument("dir", metavar="DIR", help="the project to create or extend")
    skills.add_argument("--entry", metavar="AGENT", help="the agent that gets the prompt")
    skills.add_argument("--name", metavar="NAME", help="a new project's name")
    skills.add_argument("--model", metavar="MODEL", help="a new project's default model")

    adopt = _command(commands, "adopt", "author:adopt", "add the agents that a repository has, as they are", "no dir")
    adopt.add_argument("dir", metavar="DIR", help="the project to create or extend")
    adopt.add_argument("path", metavar="PATH", help="a folder of code. It is only read")

    _command(commands, "render", "author:render", "draw the edges in interaction-layer.md")
    schema = _command(commands, "schema", "author:schema", "print a YAML file's JSON Schema, for editors", "no dir")
    schema.add_argument("file", choices=("config", "interactions", "agent-config"))


def _add_runs(commands: Any) -> None:
    runs = _group(commands, "runs", "see, carry on and cancel the runs in the journal")
    listing = _command(runs, "list", "runs:list_", "list runs, newest first", "json")
    listing.add_argument("--limit", metavar="N", type=_count, help="at most this many; a table has 50 by default")
    show = _command(runs, "show", "runs:show", "show what a run did, and what it waits for", "run id", "json")
    page = "after RUN_ID: write one page, to FILE, or standard output if it is redirected, or else run-ID.html"
    show.add_argument("--html", metavar="FILE", nargs="?", const="", help=page)
    _command(
        runs, "resume", "runs:resume", "carry on an interrupted or failed run, or wait for one", "run id", *_TO_AN_END
    )
    deciding = "run id", "request", *_TO_AN_END
    _command(runs, "approve", "runs:approve", "let a waiting call run or accept a result, and carry on", *deciding)
    deny = _command(runs, "deny", "runs:deny", "refuse a waiting call, question or result, and carry on", *deciding)
    deny.add_argument("--reason", metavar="TEXT", default="", help="what the agent is told")
    answer = _command(runs, "answer", "runs:answer", "answer a waiting question, and carry on", *deciding)
    answer.add_argument("answer", metavar="ANSWER", help="text, a choice or JSON; - reads it from standard input")
    _command(runs, "cancel", "runs:cancel", "end a run that is going, waiting or interrupted", "run id", "json")
    prune = _command(runs, "prune", "runs:prune", "delete runs that have ended", "json")
    prune.add_argument("--older-than", metavar="DAYS", type=float, help="only those this old; 30 without --keep")
    prune.add_argument("--keep", metavar="N", type=_count, help="spare the newest N")
    prune.add_argument("--sessions", action="store_true", help="also forget sessions that have no run left")


def _port(text: str) -> int:
    if _count(text) > 65_535:
        raise argparse.ArgumentTypeError(f"expected a port, up to 65535, not {text!r}")
    return int(text)


def _add_serve(commands: Any) -> None:
    serve = _command(commands, "serve", "serve:serve", "serve the crew over A2A and AG-UI", *_CREW)
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on; loopback by default")
    serve.add_argument("--no-token", action="store_true", help="let every user of this machine in; loopback only")
    serve.add_argument("--port", type=_port, default=8000, help="8000 by default; 0 takes a free one")
    serve.add_argument("--url", help="the address that clients use, if a proxy is in between")
    origin = "let pages of this origin, such as http://localhost:3000, use it; may be repeated"
    serve.add_argument("--allow-origin", metavar="ORIGIN", action="append", default=[], help=origin)
    drain = "how long runs may go on after SIGTERM; 25 by default"
    serve.add_argument("--drain", metavar="SECONDS", type=_seconds, default=25, help=drain)


def _add_network(commands: Any) -> None:
    worker = _command(commands, "worker", "network:worker", "work for a fleet on another machine", "no dir")
    worker.add_argument("--connect", metavar="ADDRESS", required=True, help="the fleet's, such as tcp://10.0.0.5:7700")
    worker.add_argument("--runtime", metavar="RUNTIME", action="append", required=True, help="may be repeated")
    worker.add_argument("--key", metavar="FILE", help="from `keys add`; COMMONADK_KEY_FILE by default")
    drain = "how long turns may go on after SIGTERM; 25 by default"
    worker.add_argument("--drain", metavar="SECONDS", type=_seconds, default=25, help=drain)

    keys = _group(commands, "keys", "say which other machines may join the fleet")
    add = _command(keys, "add", "network:add", "allow a new key, and write its file")
    add.add_argument("name", metavar="NAME", help="what `status` and the log call its machine")
    add.add_argument("--out", metavar="FILE", help="NAME.key by default")
    _command(keys, "list", "network:list_", "list the keys", "json")
    revoke = _command(keys, "revoke", "network:revoke", "shut a key out, also of a fleet that is up")
    revoke.add_argument("name", metavar="NAME", help="as `keys list` has it")


def _add_env(commands: Any) -> None:
    env = _group(commands, "env", "build, lock, list and prune the workers' environments")
    _command(env, "sync", "env:sync", "build all that the project needs to run offline", "target", "pin", "locked")
    lock = _command(env, "lock", "env:lock", "write the exact version of every package to commonadk.lock", "target")
    how = lock.add_mutually_exclusive_group()
    how.add_argument("--locked", action="store_true", help="write nothing, and fail if it is missing or out of date")
    how.add_argument("--upgrade", action="store_true", help="choose the versions anew")

    matrix = _command(
        env, "matrix", "env:matrix", "print runtimes and versions for GitHub Actions", "no dir", "targets"
    )
    matrix.add_argument("dir", metavar="DIR", nargs="?", help="only this project's runtimes, with its versions")
    kinds = "some of oldest,locked,newest; all by default. Only newest needs a package index"
    matrix.add_argument("--versions", metavar="LIST", type=_kinds, default=_KINDS, help=kinds)

    _command(env, "list", "env:list_", "list the environments in the cache", "no dir", "json")
    prune = _command(env, "prune", "env:prune", "delete the environments that are not in use", "no dir", "json")
    prune.add_argument("dirs", metavar="DIR", nargs="*", help="also spare what these projects need")
    prune.add_argument("--older-than", metavar="DAYS", type=_days, default=0, help="only those unused for this long")
    prune.add_argument("--dry-run", action="store_true", help="only say what would be deleted")


def _add_runtimes(commands: Any) -> None:
    summary = "run the whole crew on several runtimes, and show the results side by side"
    compare = _command(commands, "compare", "compare:compare", summary, "pin", "scripted", "json")
    compare.add_argument("prompt", metavar="PROMPT", help="what to ask; - reads it from standard input")
    side = "a runtime, or RUNTIME==VERSION of its SDK; give two or more"
    compare.add_argument("--target", metavar="RUNTIME", action="append", required=True, help=side)
    compare.add_argument("--agent", metavar="NAME", help="start with this agent instead of the entry")
    compare.add_argument("--model", metavar="MODEL", help="use this model for every agent")
    compare.add_argument("--timeout", metavar="SECONDS", type=_seconds, help="instead of limits.timeout")

    _command(
        commands, "runtimes", "runtimes:runtimes", "show each runtime's versions and capabilities", "no dir", "json"
    )

    summary = "check that a runtime behaves as all others do; needs no key"
    check = _command(commands, "conformance", "conformance:conformance", summary, "no dir", "pin", "json")
    check.add_argument("runtimes", metavar="RUNTIME", nargs="*", help="all by default")
    check.add_argument("--only", metavar="WORDS", help="only the checks that match, as with pytest's -k")
    check.add_argument("--junit", metavar="FILE", help="also write the results as JUnit XML")

    summary = "write a package that adds a runtime"
    plugin = _command(commands, "scaffold-plugin", "author:scaffold_plugin", summary, "no dir")
    plugin.add_argument("name", metavar="NAME", help="the runtime's name, such as my-sdk")
    plugin.add_argument("dir", metavar="DIR", nargs="?", help="a new folder; commonadk-NAME by default")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="commonadk", description="Run one crew of agents across agent SDKs.", epilog=_EPILOG
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.add_argument("--verbose", action="store_true", help="show tracebacks")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    _add_authoring(commands)
    _command(commands, "validate", "validate:validate", "check a project, without running any of it", "target")

    run = _command(commands, "run", "run:run", "run the crew on a prompt", *_TO_AN_END, "talk")
    run.add_argument("prompt", metavar="PROMPT", help="what to ask; - reads it from standard input")
    run.add_argument("--timeout", metavar="SECONDS", type=_seconds, help="instead of limits.timeout")
    run.add_argument("-d", "--detach", action="store_true", help="print the run's id, and leave it to the fleet")
    _add_runs(commands)

    _command(commands, "chat", "chat:chat", "talk to the crew, a line at a time", *_CREW, "talk", "quiet")

    up = _command(commands, "up", "fleet:up", "start the fleet, so that runs begin at once", *_CREW)
    up.add_argument("--listen", metavar="ADDRESS", help="let workers with a key join, as on tcp://0.0.0.0:7700")
    up.add_argument("--ray", metavar="ADDRESS", help="have this Ray cluster place every worker")
    up.add_argument("-d", "--detach", action="store_true", help="return once all workers are ready")
    _command(commands, "status", "fleet:status", "show the coordinator and its workers", "json")
    logs = _command(commands, "logs", "fleet:logs", "show the fleet's log, with all that tools print")
    logs.add_argument("-f", "--follow", action="store_true", help="keep printing what is added")
    _command(commands, "down", "fleet:down", "stop the fleet")

    _add_serve(commands)
    _add_network(commands)
    _add_env(commands)
    _add_runtimes(commands)
    return parser
