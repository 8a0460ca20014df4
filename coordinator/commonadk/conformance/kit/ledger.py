"""Agents whose tools have effects, and the file in which those show."""

from pathlib import Path

CLERK = {
    "code": Path(__file__).with_name("ledger_tools.py").read_text(),
    "approval": ["wire"],
    "idempotent": ["peek", "watch"],
    "builtins": ["ask_user"],
}


class Ledger:
    def __init__(self, path):
        self.path = path
        path.write_text("")

    @property
    def lines(self):
        return self.path.read_text().splitlines()

    def let_go(self):
        """Ends every call of `hold`."""
        with self.path.open("a") as file:
            file.write("go\n")


def call(*calls, **step):
    """A script's step. Each call is "TOOL WHAT", or a mapping as in any script."""
    return {"call": [c if isinstance(c, dict) else {c.split()[0]: {"what": c.split()[1]}} for c in calls], **step}


def delegate(to, message="Go."):
    return {f"delegate_to_{to}": {"message": message}}


def question(text, **more):
    return {"ask_user": {"question": text, **more}}
