"""The tools.py of an agent that has a Context and makes files."""

from commonadk import Context, File


def spend(amount: int, ctx: Context) -> str:
    """Spend."""
    ctx.state["spent"] = ctx.state.get("spent", 0) + amount
    return f"{ctx.user} has spent {ctx.state['spent']}"


def draw() -> list[File]:
    """Draw a chart, and write a report."""
    return [File(b"\x89PNG\r\n chart", "chart.png"), File(b"%PDF-1.4 report", "report.pdf")]
