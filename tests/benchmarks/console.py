"""The console in Chromium, from opening an address until it is drawn: beside a hundredth of the size"""

import sqlite3
import time
from contextlib import ExitStack, closing

from commonadk import Fleet, ScriptedModel
from commonadk.conformance.kit.ledger import call, delegate
from commonadk.loop_thread import wait
from support.browser import browser_page
from support.shared_crew import ADMIN_TOKEN, Person, shared_server, write_shared_crew

from .figures import Row, interleaved

_DRAWN = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
_COPY = """
    WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)
    INSERT INTO runs (id, status, session, conversation, agent, prompt, seconds, created_at, updated_at)
    SELECT lower(hex(randomblob(16))), status, n / 4, n / 4, agent, 'Find order ' || n || '? ' || hex(randomblob(80)),
        seconds, created_at, updated_at
    FROM copies, runs WHERE number = 1
"""


def _script():
    """A delegation is seven events."""

    def tale(word, rounds):
        return [*[call(*[delegate("b")] * 7, when=word)] * rounds, {"when": word, "say": "Done."}]

    return {"a": [*tale("long", 100), *tale("short", 1)], "b": [call("pay x"), "Ok."]}


def measure(folder, _runtimes, rounds):
    with ScriptedModel(_script(), keep_requests=False) as model, ExitStack() as stack:
        servers = []
        for count in 20_000, 200:
            write_shared_crew(own := folder / str(count), {}, limits={"max_model_calls": 10_000})
            servers.append(server := stack.enter_context(shared_server(own, model)))
            server.short = Person(server, ADMIN_TOKEN).send("short")["id"]
            with closing(sqlite3.connect(own / "common/.commonadk/journal.db")) as journal, journal:
                journal.execute(_COPY, [count - 1])  # lists read only this index
        large = servers[0]
        long = Person(large, ADMIN_TOKEN).send("long")["id"]
        assert len(Fleet(folder / "20000").archive.read(long).run_state.events) >= 5_000
        page = wait((browsing := browser_page()).__aenter__())
        stack.callback(lambda: wait(browsing.__aexit__(None, None, None)))

        async def opened(server, view, selector):
            await page.goto("about:blank")
            began = time.perf_counter()
            await page.goto(f"{server.url}/#{view}")
            await page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
            await page.evaluate(_DRAWN)
            return (time.perf_counter() - began) * 1e3

        def side(*arguments):
            return lambda: wait(opened(*arguments))

        for server in servers:
            side(server, f"token={ADMIN_TOKEN}", "#composer")()
        views = {"the list": "runs", "its last page": "runs?page=999", "a search": "runs?q=order+7", "chat": "chat"}
        for name, view in views.items():
            sides = (side(server, f"/{view}", ".first, #composer") for server in servers)
            yield Row(f"20,000 runs beside 200: {name}", "ms", *interleaved(rounds, *sides), 2)
        for name, end in ("its page", ""), ("its requests", "/requests"):
            sides = (side(large, f"/runs/{run_id}{end}", "details") for run_id in (long, large.short))
            yield Row(f"a run of 5,000 events beside 50: {name}", "ms", *interleaved(rounds, *sides), 10)
