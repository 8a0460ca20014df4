"""The console's views. Each blocks, and returns the regions of the page that it fills."""

from commonadk.serve.console.visit import Regions, Visit
from commonadk.serve.refusal import Refused

from . import chat, fleet, inbox, runs


def regions_of(visit: Visit) -> Regions:
    match visit.path.split("/"):
        case ["chat"]:
            return chat.chat(visit)
        case ["runs"]:
            return runs.listing(visit)
        case ["runs", run_id]:
            return runs.steps(visit, run_id)
        case ["runs", run_id, "requests"]:
            return runs.requests(visit, run_id)
        case ["inbox"]:
            return inbox.inbox(visit)
        case ["fleet"]:
            return fleet.fleet(visit)
    raise Refused(404, "the console has no such page")


def navigation(visit: Visit) -> Regions:
    waiting = visit.archive.count(inbox.waiting_for(visit.user))
    return {"nav": visit.render("nav.html", name=visit.project.config.name, waiting=waiting)}
