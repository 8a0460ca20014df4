from support.work_fixtures import attempt, fleet, folder, ledger, model, told  # noqa: F401
