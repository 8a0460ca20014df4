"""`commonadk eval`."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from commonadk.evals.evaluate import Evaluator, Settings
from commonadk.evals.report import Try
from commonadk.project.files.writing import replace_file, require_folder
from commonadk.reporting.junit import write_junit
from commonadk.reporting.page.templating import templates
from commonadk.terminal import visible

from . import FAILED
from .options import Concurrency, Folder, Json, Locked, Model, Only, Pins, RealTools, Scripted, Target, Timeout
from .output import can_draw_tree, out, table

_OUTPUT = "Output"


def eval_(
    folder: Folder,
    cases: Annotated[str, Argument(metavar="CASES", help="A YAML file of cases.")],
    only: Only = None,
    repeat: Annotated[int, Option("--repeat", metavar="N", min=1, help="Try each case this often.")] = 1,
    min_pass_rate: Annotated[
        float,
        Option(
            "--min-pass-rate", metavar="SHARE", min=0.01, max=1, help="The share of its tries that a case must pass."
        ),
    ] = 1,
    concurrency: Concurrency = 4,
    real_tools: RealTools = False,
    judge: Annotated[
        str | None,
        Option("--judge", metavar="MODEL", help="The model that judges, also beside a script or recordings."),
    ] = None,
    record: Annotated[
        str | None, Option("--record", metavar="FOLDER", help="Write a recording of each case's first try there.")
    ] = None,
    recordings: Annotated[
        list[str] | None,
        Option("--recordings", metavar="PATH", help="Play these files or folders instead of calling models and tools."),
    ] = None,
    timeout: Timeout = None,
    model: Model = None,
    target: Target = None,
    pins: Pins = None,
    locked: Locked = False,
    scripted: Scripted = None,
    as_json: Json = False,
    junit: Annotated[
        str | None, Option("--junit", metavar="FILE", help="Also write JUnit XML.", rich_help_panel=_OUTPUT)
    ] = None,
    html: Annotated[
        str | None,
        Option("--html", metavar="FILE", help="Also write one page, to FILE or eval.html.", rich_help_panel=_OUTPUT),
    ] = None,
) -> int:
    """Run cases, and check their answers, tools, agents, cost and time.

    A tool that is not `idempotent:` runs in a case's first try, and its other tries get those results. It exits 1 if a
    case fails.

    Examples:
      commonadk eval common cases.yaml
      commonadk eval common cases.yaml --repeat 10 --min-pass-rate 0.8 --html report.html
      commonadk eval common cases.yaml --recordings recordings --junit results.xml
    """
    settings = Settings(
        only=only or (),
        repeat=repeat,
        min_pass_rate=min_pass_rate,
        concurrency=concurrency,
        real_tools=real_tools,
        judge=judge,
        record=record,
        recordings=recordings or (),
        model=model,
        timeout=timeout,
        target=target,
        pins=pins or (),
        locked=locked,
        scripted=scripted,
    )
    evaluator = Evaluator(folder, cases, settings)
    for file in filter(None, (junit, html)):
        require_folder(Path(file).expanduser().parent)
    with _progress(len(evaluator.cases) * repeat) as advance:
        evaluation = asyncio.run(evaluator.run(advance))
    if as_json:
        out(json.dumps(evaluation.to_dict()))
    else:
        rows = [["CASE", "RESULT", "TRIES", "TIME", "COST"], *([*map(visible, case.row)] for case in evaluation.cases)]
        out("\n\n".join(filter(None, (table(rows), evaluation.details, evaluation.summary))))
    if junit:
        write_junit(Path(junit).expanduser(), "commonadk eval", {evaluation.project: evaluation.test_cases()})
    if html is not None:
        page = templates().get_template("eval.html").render(evaluation=evaluation)
        replace_file(Path(html or "eval.html").expanduser(), page.encode())
    return 0 if evaluation.passed else FAILED


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[Try], None]]:
    from rich import console, progress

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), "{task.description}", progress.TimeElapsedColumn()
    terminal, failed = console.Console(stderr=True), []
    with progress.Progress(*columns, console=terminal, transient=True, disable=not can_draw_tree()) as bar:
        task = bar.add_task("0 failed", total=total)

        def advance(done: Try) -> None:
            failed.extend([done] * (not done.passed))
            bar.update(task, advance=1, description=f"{len(failed)} failed")

        yield advance
