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
        "effects_repeated": [line for line, count in effects.items() if count > 1 and not line.startswith("peek")],
        "effects_misreported": [
            line for line in effects.keys() | recorded.keys() if not _agrees(recorded.get(line), effects[line])
        ],
    }


def harm(figures):
    names = "runs_lost", "effects_repeated", "effects_misreported", "processes_left"
    return {name: figures[name] for name in names if figures.get(name)}


def _is_whole(run):
    kinds = Counter(event["type"] for event in run["events"] if not _is_of_an_inner_agent(event))
    expected = {
        "run_started": 1,
        "agent_started": 3,
        "agent_finished": 3,
        "transfer": 2,
    }
    expected["tool_call"] = calls_of(run["prompt"])
    return run["status"] == "finished" and all(kinds[kind] == count for kind, count in expected.items())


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
