"""A worker that is restarted while its files are away, as during a checkout."""

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import kill_worker, until

DECLARED = {"code": 'def greet() -> str:\n    "Greet."\n    return "hi"'}
FUNCTION = {"runtime": "python", "entrypoint": "app:main", "files": {"app.py": "def main(text): return text"}}


@pytest.mark.parametrize("agent", [DECLARED, FUNCTION], ids=["declared", "existing"])
async def test_it_is_replaced_once_they_are_back(root, scripted_model, agent):
    async def has_problem():
        return any(worker["problem"] for worker in (await fleet.status())["workers"])

    scripted_model.play({"a": ["Hi."]})
    async with Fleet(write_project(root, {"a": agent}), scripted=scripted_model) as fleet:
        (await fleet.run("Go.")).raise_for_status()
        away = (root / "a").rename(root.parent / "away")
        await kill_worker(fleet, "a")
        await until(has_problem)
        away.rename(root / "a")
        assert (await fleet.run("Go.")).status == "finished"
