"""Inbox: all that waits for this person, oldest first."""

from functools import partial

from commonadk.journal.search import Search
from commonadk.serve.console.visit import Regions, Visit
from commonadk.serve.users.user import User

_RUNS = 20  # on a page


def waiting_for(user: User) -> Search:
    return user.search(with_approvals=True, status="waiting")


def inbox(visit: Visit) -> Regions:
    pages = visit.pages(_RUNS, visit.archive.count(wanted := waiting_for(visit.user)))
    found = visit.archive.page(wanted, pages.skipped, pages.size, oldest_first=True)
    cards = [visit.kept(each["run_id"], each["updated_at"], partial(_card, visit, each["run_id"])) for each in found]
    return {"main": visit.render("inbox.html", cards=cards, pages=pages)}


def _card(visit: Visit, run_id: str) -> str:
    stored = visit.archive.read(run_id, brief=True)
    run = stored.heading | {"prompt": stored.run_state.start.prompt}
    return visit.render("waiting.html", run=run, requests=visit.user.pending(stored))
