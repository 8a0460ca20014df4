"""Decides when a turn that loses its worker is to blame.

A worker runs many turns, and its death does not say which one killed it. So deaths there only raise
suspicion. A suspect's steps then run on a spare worker, one at a time, and only deaths of that count.
"""

from commonadk.engine.crew.crew import Member
from commonadk.engine.services import CutOff, WorkerLost

from .failures import blame

_SUSPECT_IN_TOOLS = 2
_SUSPECT_IN_MODEL = 3  # more, so that a deadly tool is moved out before its neighbours are suspected
_DEATHS_ALONE = 2
_INSISTENCES = 3


class CrashPolicy:
    """Counts one turn's lost workers, and says when it moves to the spare worker and when it fails."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._in_tools = self._in_model = self._alone = self._insistences = 0
        self.latest: WorkerLost | None = None

    @property
    def tools_alone(self) -> bool:
        return self._in_tools >= _SUSPECT_IN_TOOLS

    @property
    def model_alone(self) -> bool:
        return self._in_model >= _SUSPECT_IN_MODEL

    def lost(self, error: WorkerLost, in_tool: bool, alone: bool) -> None:
        if isinstance(error, CutOff):
            self.latest = error
        elif error is not self.latest:  # else several of the turn's calls were on that worker
            self.latest = error
            self._in_tools += in_tool
            self._in_model += not in_tool
            self._alone += alone

    def replied(self, alone: bool) -> None:
        if not alone or not self._alone:
            self._in_model = 0

    def check(self) -> None:
        """Raise if the turn has killed its spare worker too often."""
        if self._alone >= _DEATHS_ALONE:
            raise blame(
                self._member, f"its turn keeps killing its worker; the last time, {self.latest}", "WorkerFailed"
            )

    def insisted(self, tool: str, result: str) -> None:
        """The model has asked again for a call whose outcome is unknown."""
        self._insistences += 1
        if self._insistences >= _INSISTENCES:
            cause = f"its model keeps asking for the same call of {tool}, and {result.removeprefix('Error: ')}"
            raise blame(self._member, cause, "WorkerFailed")
