"""A short storm. docs/reference/reliability.md has the figures of a long one."""

from chaos.audit import audit, harm
from chaos.storm import Storm
from commonadk import Fleet


async def test_no_run_is_lost_no_effect_repeated_and_no_process_left(tmp_path):
    figures = await Storm(tmp_path, ["mock", "autogen"], seed=1, clients=3).rage(kills=12)
    assert harm(figures) == {}
    assert figures["signals"]["kill coordinator"] == 1
    assert figures["resumes"] >= 2 and figures["resumes_after_a_failure"] and figures["commands_repeated"]
    assert {"outage provider", "drop provider", "refusal provider"} <= figures["signals"].keys()

    runs = Fleet(tmp_path / "common").runs  # the audit does see harm where there is some
    shown = [await runs.show(run["run_id"]) for run in await runs.list()]
    jobs = {run["prompt"]: run for run in shown}
    ledger = (tmp_path / "ledger").read_text().splitlines()
    paid = next(line for line in ledger if line.startswith("pay"))
    assert harm(audit(jobs, shown, [*ledger, paid])) == {"effects_repeated": [paid]}
    assert harm(audit(jobs, shown, [*ledger, "wire job-4/6"])) == {"effects_misreported": ["wire job-4/6"]}
    assert any(line.startswith("stall") for line in ledger)
    assert list(audit(jobs, shown[1:], ledger)["runs_lost"]) == [shown[0]["prompt"]]
