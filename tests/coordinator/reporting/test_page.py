"""`runs show --html`, in a real browser."""

import os
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from commonadk import Fleet
from commonadk.conformance.kit.ledger import CLERK, call, delegate
from commonadk.conformance.kit.projects import write_project
from support.browser import browser_page
from support.commands import commonadk, json_of

pytestmark = pytest.mark.xdist_group("page")

MARKUP = '</dd></style><script>document.title = "ran"</script><img src=x onerror="document.title = 1">{{ 7 * 7 }}&amp;'
BOXES = "all => all.map(each => each.getBoundingClientRect()).map(box => [box.left, box.top, box.right, box.bottom])"


@pytest.fixture(scope="module")
async def page():
    async with browser_page() as made:
        yield made


@pytest.fixture
def shown(root, ledger, scripted_model, page, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scripted_model.url}/v1")  # as a provider, so that calls have a cost
    agents = {"a": CLERK, "b": CLERK | {"runtime": "autogen"}, "c": {}, "idle": {}}
    edges = [("a", "delegate", "b"), ("a", "handoff", "c"), ("c", "delegate", "idle"), ("c", "handoff", "a")]

    async def show(script, prompt="Go.", then=None, runtime="mock"):
        agents["b"]["runtime"] = runtime
        named = {name: config | {"model": f"openai/{name}"} for name, config in agents.items()}
        prices = {f"openai/{name}": {"input": 2.5, "output": 10} for name in agents}
        write_project(root, named, edges, name="<i>crew</i>", limits={"max_model_calls": 1_000}, prices=prices)
        scripted_model.play(script)
        async with Fleet(root) as fleet:
            run_id = (await fleet.run(prompt)).run_id
            if then:
                await then(fleet, run_id)
        commonadk("runs", "show", root, run_id, "--html", "pages/run.html")
        await page.goto((root.parent / "pages/run.html").as_uri())
        return run_id

    return show


def overlap(boxes):
    def meet(one, other):
        return all(min(one[axis + 2], other[axis + 2]) - max(one[axis], other[axis]) > 2.1 for axis in (0, 1))

    return any(meet(one, other) for index, one in enumerate(boxes) for other in boxes[:index])


async def test_the_graph_the_timeline_the_calls_and_the_totals(shown, page):
    long, usage = "x" * 3_000, {"usage": {"input": 10, "output": 5}}
    script = {
        "a": [call(delegate("b"), **usage), call({"transfer_to_c": {}}, **usage)],
        "b": [call(f"pay {long}", **usage), {"say": "Paid.", **usage}],
        "c": [{"say": "Done.", "usage": None}],
    }
    await shown(script, runtime="autogen")
    fills = await page.eval_on_selector_all(".node rect", "all => all.map(each => getComputedStyle(each).fill)")
    fill = dict(zip(await page.locator(".node .name").all_text_contents(), fills, strict=True))
    assert fill["a"] == fill["c"] == fill["idle"] != fill["b"]
    assert await page.locator(".node.unused .name").all_text_contents() == ["idle"]
    assert set(await page.locator(".edge.taken title").all_text_contents()) == {"a → b (delegate)", "a → c (handoff)"}
    assert not overlap(await page.eval_on_selector_all(".node rect", BOXES))
    lanes = await page.locator(".worker .name").all_text_contents()
    assert [lane.partition("[")[0] for lane in lanes] == ["mock", "autogen"]
    assert [row.split() for row in await page.locator("#totals tbody tr").all_inner_texts()] == [
        ["a", "1", "2", "2", "0", "20", "10", "$0.000150"],
        ["b", "1", "2", "1", "0", "20", "10", "$0.000150"],
        ["c", "1", "1", "0", "0", "unknown", "unknown", "unknown"],
    ]
    await page.locator(".worker").last.locator(".bar.call").click()
    assert await page.locator(":target .result").inner_text() == f"paid {long}"
    assert long in await page.locator(":target .arguments").inner_text()
    assert await page.locator(":target").is_visible()


async def test_text_stays_text_and_secrets_stay_out(shown, page):
    fetched, secret = [], os.environ["OPENAI_API_KEY"]
    page.on("request", lambda request: fetched.append(request.url))
    calls = {"pay": {"what": MARKUP}}, {"pay": {"what": secret}}, {'x"><b>': {MARKUP: 1}}, delegate("b", MARKUP)
    await shown({"a": [call(*calls), {"say": MARKUP}], "b": [{"error": 400, "say": MARKUP}]}, prompt=MARKUP)
    assert await page.inner_text("#prompt") == await page.inner_text("#answer") == MARKUP
    assert f"paid {MARKUP}" in await page.locator(".result").all_text_contents()
    assert (await page.title()).startswith("<i>crew</i>: run")
    assert (await page.locator("script, img, i, code b").count(), len(fetched)) == (0, 1)
    assert secret not in await page.content() and "paid [secret]" in await page.content()


@pytest.mark.slow
async def test_a_thousand_events(shown, page, root):
    script = {"a": [*[call(*[delegate("b")] * 8)] * 18, "Done."], "b": [call("pay x"), "Ok."]}
    run_id = await shown(script)
    assert json_of("runs", "show", root, run_id)["totals"]["event_count"] > 1_000
    assert (await page.locator("details.call").count(), await page.locator("details[open]").count()) == (288, 0)
    assert await page.locator(".order").all_text_contents() == ["144 times"]
    assert (await page.locator("#steps").bounding_box())["y"] < 1_000  # the overview is about one screen
    narrow = (await page.locator(".bar").first.bounding_box())["width"]
    await page.click("label[for=zoom-64]")
    assert (await page.locator(".bar").first.bounding_box())["width"] > 10 * narrow
    for width in 400, 1280:
        await page.set_viewport_size({"width": width, "height": 900})
        assert await page.evaluate("document.documentElement.scrollWidth") == width


async def test_a_nights_wait_does_not_squeeze_the_work(shown, page, root):
    async def approve_a_day_later(fleet, run_id):
        with closing(sqlite3.connect(root / ".commonadk/journal.db")) as journal, journal:
            for number, data in journal.execute("SELECT rowid, entries FROM log").fetchall():
                earlier = re.sub(r'(?<="ts":)[\d.]+', lambda time: str(float(time[0]) - 86_400), data)
                journal.execute("UPDATE log SET entries = ? WHERE rowid = ?", (earlier, number))
        await fleet.runs.approve(run_id)

    await shown({"a": [call("wire rent", delay=0.1), {"say": "Done.", "delay": 0.1}]}, then=approve_a_day_later)
    assert (await page.locator(".bar.wait").get_attribute("title")).endswith("24.0 h")
    boxes = await page.eval_on_selector_all(".bar.model, .bar.wait", BOXES)
    first, second, wait = (right - left for left, _, right, _ in boxes)
    assert min(first, second) > 20 and wait < 100


async def test_a_run_that_waits_and_one_whose_project_has_gone(shown, page, root):
    run_id = await shown({"a": [call(delegate("b"))], "b": [call("wire rent")]})
    assert "b wants to call wire" in await page.inner_text(".request")
    assert await page.locator(".note").all_text_contents() == ["started", "waiting"]
    shutil.rmtree(root / "b")
    assert ">b</text>" in commonadk("runs", "show", root, run_id, "--html").stdout
