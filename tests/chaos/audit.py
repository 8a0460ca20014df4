"""Compares what the ledger says happened with what the clients and the journal were told."""

from collections import Counter

from .crew import NEVER_APPROVED, calls_of


def audit(jobs, runs, ledger):
    """`jobs` maps each job to the last result that its client got, and `runs` is `runs show` of every run."""
    effects = Counter(ledger)
    calls = [call for run in runs for call in run["calls"]]
    recorded = {f"{c['tool']} {c['arguments']['what']}": c for c in calls if "what" in c["arguments"]}
    whole = Counter(run["prompt"] for run in runs if _is_whole(run))
    return {
        "runs": len(jobs),
        "calls": len(calls),
        "calls_of_unknown_outcome": sum(call["state"] == "unknown" for call in calls),
        "idempotent_repeats": sum(count - 1 for line, count in effects.items() if line.startswith("peek")),
        "runs_lost": {
            job: result["error"]
            for job, result in jobs.items()
            if result["final_text"] != f"{job}: yes" or whole[job] != 1
        },
        "states_wrong": [run["prompt"] for run in runs if not _state_agrees(run)],
        "effects_repeated": [line for line, count in effects.items() if count > 1 and not line.startswith("peek")],
        "effects_misreported": [
            line for line in effects.keys() | recorded.keys() if not _agrees(recorded.get(line), effects[line])
        ],
    }


def harm(figures):
    names = "runs_lost", "effects_repeated", "effects_misreported", "states_wrong", "processes_left"
    return {name: figures[name] for name in names if figures.get(name)}


def _is_whole(run):
    kinds = Counter(event["type"] for event in run["events"] if not _is_of_an_inner_agent(event))
    expected = {
        "run_started": 1,
        "agent_started": 4,
        "agent_finished": 4,
        "transfer": 3,
    }
    expected["tool_call"] = calls_of(run["prompt"])
    return run["status"] == "finished" and all(kinds[kind] == count for kind, count in expected.items())


def _state_agrees(run):
    """An existing helper's payment, which is the fifth, has no Context."""
    paid = (call["arguments"]["what"] for call in run["calls"] if call["tool"] == "pay" and not call["failed"])
    noted = (run["state"] or {}).get("paid", [])
    return sorted(each for each in paid if each[-1] != "5") == sorted(each for each in noted if each[-1] != "5")


def _is_of_an_inner_agent(event):
    return event["type"].startswith("agent_") and "/" in event["agent_name"]


def _agrees(call, times):
    if call is None:
        return False
    if call["tool"] == "wire" and (
        call["decision"] != "approved" or call["arguments"]["what"].endswith(NEVER_APPROVED)
    ):
        return not times
    if call["tool"] == "peek" and call["failed"]:  # its worker was paused
        return "timed out" in call["result"]
    return call["state"] == "unknown" or (call["state"] == "done" and not call["failed"] and times > 0)
