"""Fleet: what was spent and, for an admin, the workers, the hosts and the log."""

import time
from datetime import date, timedelta

from commonadk.journal import spending
from commonadk.journal.spending import Total
from commonadk.journal.storage.interface import Connection
from commonadk.pool.log import last_lines
from commonadk.project.state_folder import LOG_NAME
from commonadk.serve.console.visit import Regions, Visit

_DAYS = 30
_LOG_LINES = 200


def fleet(visit: Visit) -> Regions:
    user, today = visit.user, spending.day_of(time.time())
    since, whose = today - _DAYS + 1, None if user.is_admin else user.name

    def read(connection: Connection) -> list[dict[str | int, Total]]:
        return [dict(spending.totals(connection, by, since, whose)) for by in ("day", "agent", "user_name")]

    by_day, by_agent, by_user = visit.archive.storage.use(read)
    main = visit.render(
        "fleet.html",
        fleet=visit.fleet,
        days={date(1970, 1, 1) + timedelta(day): by_day.get(day, Total()) for day in range(since, today + 1)},
        by_agent=by_agent,
        by_user={name or "(no user)": total for name, total in by_user.items()},
        allowance=None if user.name is None else visit.project.config.user_limits.of(user.name),
        own_today=by_day.get(today, Total()) if whose else None,
        log=last_lines(visit.archive.storage.folder / LOG_NAME, _LOG_LINES) if user.is_admin else [],
    )
    return {"main": main}
