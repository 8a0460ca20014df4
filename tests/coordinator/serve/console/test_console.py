"""The console, in a real browser. Any error of its script or breach of its policy fails a test."""

import asyncio
import json
import os
import subprocess
import uuid

import httpx
import pytest
import yaml
from playwright.async_api import expect

from commonadk import Fleet, ScriptedModel
from commonadk.conformance.kit.ledger import Ledger, call, delegate, question
from commonadk.conformance.kit.projects import write, write_project
from commonadk.conformance.kit.waiting import until
from commonadk.journal.users import Users
from support.browser import browser
from support.machine import CHECKOUT
from support.shared_crew import ADMIN_TOKEN, Person, shared_server, write_shared_crew

pytestmark = pytest.mark.xdist_group("console")

MARKUP = "</textarea><script>document.title='ran'</script><img src=x onerror=\"document.title=1\">{{ 7 * 7 }}&amp;"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
SIZE = {
    "type": "object",
    "properties": {
        "cm": {"type": "integer", "maximum": 99},
        "colour": {"enum": ["red", "blue"]},
        "note": {"type": "string"},
    },
    "required": ["cm", "colour"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("console")


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as made:
        yield made


@pytest.fixture(scope="module")
def server(folder, model):
    write_shared_crew(
        folder, {}, limits={"retry_for": 0, "max_model_calls": 1_000}, user_limits={"runs_per_minute": 99}
    )
    with shared_server(folder, model) as running:
        yield running


@pytest.fixture(scope="module")
async def chromium():
    async with browser() as running:
        yield running


@pytest.fixture
def ledger(folder):
    return Ledger(folder / "ledger")


@pytest.fixture
async def new_page(chromium):
    async def opened(**options):
        pages.append(page := await chromium.new_page(**options))
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console", lambda said: said.type != "error" or "Failed to load" in said.text or faults.append(said.text)
        )
        page.on(
            "request",
            lambda asked: "://127.0.0.1:" in asked.url or asked.url[:5] == "file:" or faults.append(asked.url),
        )
        return page

    pages, faults = [], []
    yield opened
    for page in pages:
        await page.close()
    assert faults == []


@pytest.fixture
def signed_in(new_page, server, folder):
    """A page for a new user, who has no runs. Its `person` makes their plain requests."""

    async def opened(view="chat", role="user", **options):
        token = Users(Fleet(folder).archive.storage).add(name := f"{role}-{uuid.uuid4().hex[:6]}", role)
        page = await new_page(**options)
        page.person, page.name = Person(server, token), name
        await page.goto(f"{server.url}/#/{view}")
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.locator("main")).not_to_be_empty()
        return page

    return opened


async def say(page, text):
    await expect(page.locator("#send")).to_be_visible()
    await page.fill("#message", text)
    await page.keyboard.press("Enter")


async def downloaded(page, link):
    async with page.expect_download() as started:
        await link.click()
    download = await started.value
    return download.suggested_filename, (await download.path()).read_text()


async def test_a_chat_streams_markdown_beside_the_crew_and_survives_a_reload(signed_in, model, ledger):
    model.play(
        {"a": [call(delegate("b")), "**Bold** words\n\n| n |\n|--:|\n| 1 |"], "b": [call("hold on"), {"error": 400}]}
    )
    page = await signed_in()
    await expect(page.locator(".empty h2")).to_have_text("Talk to a")
    await say(page, "First")
    await expect(page.locator(".node.active .name")).to_have_text(["a", "b"])
    await page.fill("#message", "A draft")
    with model.paused():
        ledger.let_go()
        await expect(page.locator("#live strong")).to_have_text("Bold")
        await expect(page.locator(".node.active .name")).to_have_text(["a"])
    await expect(page.locator(".answer td")).to_have_css("text-align", "right")
    await expect(page.locator(".node.active")).to_have_count(0)
    await expect(page.locator("#message")).to_have_value("A draft")
    model.play({"a": ["Again."]})
    await say(page, "Second")
    await expect(page.locator(".answer:not(#live)")).to_have_count(2)
    assert len(model.requests[-1].messages) > 3
    await page.reload()
    await expect(page.locator(".prompt")).to_have_text(["First", "Second"])
    await page.fill("#message", "Only here")
    await page.get_by_text("New chat").click()
    await expect(page.locator(".turn")).to_have_count(0)
    await expect(page.locator("#message")).to_be_empty()
    await page.get_by_role("link", name="Runs").click()
    await page.locator(".first a").first.click()
    await page.get_by_text("Open the chat").click()
    await expect(page.locator(".turn")).to_have_count(2)
    await expect(page.locator("#message")).to_have_value("Only here")


async def test_files_go_in_and_come_out_as_downloads(signed_in, model):
    model.play({"a": [call({"visit": {}}), "See ${visit}"]})
    page, picture = await signed_in(), (CHECKOUT / "docs/console.png").read_bytes()
    files = {"é.txt": b"mine", "dropped.txt": b"no", "a.png": picture}
    await page.set_input_files("[type=file]", [{"name": n, "mimeType": "", "buffer": d} for n, d in files.items()])
    await page.get_by_label("Remove dropped.txt").click()
    await say(page, "Look")
    name, text = await downloaded(page, page.locator(".answer a"))
    assert (name, text) == ("visit.html", repr([page.name, 1, [b"mine", picture]]))
    assert await downloaded(page, page.locator(".prompt a").first) == ("é.txt", "mine")
    await page.wait_for_function("() => document.querySelector('.prompt img').naturalWidth > 1000")
    await page.set_input_files("[type=file]", {"name": "void.txt", "mimeType": "", "buffer": b""})
    await say(page, "Kept")
    await expect(page.locator("#composer .problem")).to_contain_text("void.txt: it is empty")
    await expect(page.locator("#message")).to_have_value("Kept")


async def test_stop_ends_a_run_and_resume_carries_a_failed_one_on(signed_in, model, ledger):
    model.play({"a": [call("hold on")]})
    await say(page := await signed_in(), "Hold")
    await until(lambda: ledger.lines)
    await page.click("#stop")
    await expect(page.locator(".status")).to_have_text("cancelled")
    ledger.let_go()
    model.play({"a": [call("pay once"), {"error": 400, "say": "No luck"}]})
    await say(page, "Pay")
    await expect(page.locator(".turn .bad")).to_contain_text("No luck")
    model.play({"a": [call("pay once"), "Paid."]})
    await page.get_by_role("button", name="Resume").click()
    await expect(page.locator(".answer:not(#live)")).to_have_text("Paid.")
    assert ledger.lines == ["hold on", "go", "pay once"]


async def test_runs_are_found_followed_read_and_exported(signed_in, model, ledger):
    long = "x" * 20_000
    model.play(
        {
            "a": [
                {"when": "Über", **call("hold on")},
                {"when": "Über", **call(f"pay {long}")},
                {"when": "Über", "say": "Over."},
                "Hi.",
            ]
        }
    )
    page = await signed_in("runs")
    await expect(page.locator(".empty h2")).to_have_text("No runs yet")
    for number, text in enumerate(["100 plain", "Über 100%"]):
        page.person.post("/console/messages", {"id": str(number), "text": text})
    await expect(page.locator(".first")).to_have_text(["Über 100%", "100 plain"])
    await page.keyboard.press("/")
    await page.keyboard.type("üBER 0%")
    await expect(page.locator(".first")).to_have_text(["Über 100%"])
    await page.get_by_label("Status").select_option("failed")
    await expect(page.locator(".empty h2")).to_have_text("No run matches")
    await page.get_by_label("Status").select_option("running")
    await page.wait_for_url("**status=running")
    await page.reload()
    await expect(page.get_by_label("Search")).to_have_value("üBER 0%")
    await page.click(".first a")
    await expect(page.locator(".bar.call.open")).to_have_text("hold")
    await page.locator("details.call summary").click()
    ledger.let_go()
    await expect(page.locator("h1 .status")).to_have_text("finished")
    await expect(page.locator("details[open] .result")).to_have_text("held on")
    await page.locator("details.call summary").last.click()
    await page.locator(".result").get_by_text("Show all").click()
    await page.reload()
    await expect(page.locator(".chosen .result")).to_have_text(f"paid {long}")
    _, recording = await downloaded(page, page.get_by_text("Export a recording"))
    assert yaml.safe_load(recording)["turns"][0]["prompt"] == "Über 100%"
    await page.get_by_role("link", name="Requests").click()
    await expect(page.locator(".sent").last).to_contain_text("as before")
    await page.click("#whole")
    await expect(page.locator(".sent").last).not_to_contain_text("as before")
    assert yaml.safe_load(await page.locator(".sent").last.text_content()) == json.loads(model.requests[-1].data)
    await page.goto(page.url.replace("#/runs/", "#/runs/0"))
    await expect(page.locator("[role=alert] h1")).to_have_text("Not found")


async def test_a_long_run_has_pages_and_a_bar_leads_to_its_step(signed_in, model):
    model.play({"a": [*[call(*[f"pay {n}" for n in range(40)])] * 8, "Done."]})
    page = await signed_in("runs")
    await page.goto(f"{page.url}/{page.person.send('Go.')['id']}")
    await expect(page.locator(".pager")).to_contain_text("1 to 300 of 330 steps")
    await page.locator(".bar.model").last.click()
    await expect(page.locator(".chosen")).to_be_in_viewport()
    await expect(page.locator(".pager")).to_contain_text("301 to 330")


async def test_on_a_phone_an_approver_edits_a_call_and_the_asker_sees_the_outcome(signed_in, model, ledger):
    note = "\nkept\r\nas\x1bit is"
    model.play({"a": [call({"refund": {"amount": 500, "note": note}}), "${refund}"]})
    asker, approver = await signed_in(), await signed_in("inbox", "approver", **PHONE)
    await expect(approver.locator(".empty h2")).to_have_text("Nothing waits for you")
    await say(asker, "My money back")
    await expect(asker.locator(".held")).to_contain_text("other than the person who asked")
    await expect(asker.get_by_role("button", name="Approve")).to_have_count(0)
    await expect(approver.locator(".count")).to_have_text("1")
    await approver.get_by_text("Edit the arguments").tap()
    assert await approver.evaluate("() => [document.body, main].every(each => each.scrollWidth <= 360)")
    for amount, cause in ("lots", "must be a number"), ("1.5", "goes on waiting"), ("80", None):
        await approver.get_by_label("amount").fill(amount)
        await expect(approver.locator(".edited")).to_contain_text("You have edited amount.")
        await approver.get_by_role("button", name="Approve").tap()
        if cause:
            await expect(approver.locator(".problem:visible")).to_contain_text(cause)
    await expect(asker.locator(".answer:not(#live)")).to_contain_text("refunded 80")
    await expect(approver.locator(".asking")).to_have_count(0)
    assert ledger.lines == [f"refund 80 {note!r}"]


async def test_by_keyboard_a_form_is_answered_a_call_denied_and_a_result_accepted(signed_in, model, ledger):
    async def tab_to(selector):
        await expect(page.locator(selector)).to_be_visible()
        for _ in range(30):
            if await page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
            await page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {selector}")

    steps = [call(question("How big?", schema=json.dumps(SIZE))), call("wire rent"), call(delegate("c")), "Over."]
    model.play({"a": steps, "b": ["A draft."]})
    page = await signed_in("inbox")
    task = page.person.send("Go.")
    await tab_to("[type=number]")
    for key in "1", "2", "0", "Tab", "ArrowDown", "Enter":
        await page.keyboard.press(key)
    await expect(page.locator(".problem:visible")).to_contain_text("greater than the maximum of 99")
    for key in "Shift+Tab", "1", "2", "Enter":
        await page.keyboard.press(key)
    await expect(page.locator("h3")).to_contain_text("wire")
    await tab_to("[name=reason]")
    await page.keyboard.type("Too much\n")
    await expect(page.locator(".asking .plain")).to_have_text("A draft.")
    await tab_to(".primary:not(#sign-in *)")
    await page.keyboard.press("Enter")
    await until(lambda: "COMPLETED" in page.person.rpc("GetTask", id=task["id"])["status"]["state"])
    answer, denial, result = (each.result for each in model.requests_of("a")[-1].calls)
    assert (json.loads(answer), ledger.lines) == ({"cm": 12, "colour": "blue"}, [])
    assert denial.endswith("Reason: Too much") and result.startswith("A draft.")


async def test_text_stays_text_in_every_view(signed_in, model, ledger):
    links = "[j](javascript:alert(1)) ![i](https://example.invalid/i.png) [r](/console/user) [h](#/inbox)"
    schema = {"properties": {MARKUP: {"enum": [MARKUP]}, "x": {"type": "string", "default": MARKUP, "title": MARKUP}}}
    calls = {"wire": {"what": MARKUP}}, {"pay": {"what": MARKUP}}, question(MARKUP, schema=json.dumps(schema))
    model.play({"a": [{"when": "^Say", "say": f"{MARKUP}\n\n{links}"}, call(*calls)]})
    page = await signed_in(role="admin")
    await say(page, "Say")
    await expect(page.locator(".answer p").first).to_have_text(MARKUP.replace("&amp;", "&"))  # as in any Markdown
    await expect(page.locator(".answer a")).to_have_attribute("href", "https://example.invalid/i.png")
    task = page.person.send(MARKUP, contextId=MARKUP)
    for view in (
        f"chat?{httpx.QueryParams(session=MARKUP)}",
        "runs",
        f"runs/{task['id']}",
        f"runs/{task['id']}/requests",
        "inbox",
    ):
        await page.goto(f"{page.person.server.url}/#/{view}")
        await page.reload()
        await expect(page.locator("main")).to_contain_text(MARKUP)
        assert await page.locator("main script, main img").count() == 0 and (await page.title()).endswith("· crew")
    page.person.rpc("CancelTask", id=task["id"])


async def test_another_origin_can_do_nothing(signed_in, new_page, server):
    user, page = await signed_in(), await new_page()
    await page.goto(f"{server.url}/#token={user.person.token}")  # as from a link that this user has planted
    await expect(page.locator("#sign-in")).to_be_visible()
    for path in "/console/messages", "/console/runs/0/cancel":
        assert user.person.post(path, {"id": "m", "text": "Hi"}, Origin="http://localhost:1").status_code == 403
    policy = httpx.get(server.url).headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy and "unsafe" not in policy and await user.context.cookies() == []


async def test_the_fleet_is_for_admins_and_a_theme_and_a_revocation_take_effect(signed_in, model, folder):
    model.play({"a": [{"say": "Hi.", "usage": {"input": 1_200, "output": 34}}]})
    user, admin = await signed_in("fleet"), await signed_in("fleet", "admin", color_scheme="dark")
    await expect(user.locator(".empty h2")).to_have_text("Nothing has been spent")
    user.person.send("Hi")
    for rows in (
        user.locator("#by-agent tbody tr"),
        user.locator("#by-day tbody tr"),
        admin.locator("#by-user tr", has_text=user.name),
    ):
        await expect(rows.locator("td")).to_have_text(["1", "1,234", "$1.2340"])
    await expect(admin.locator("#workers tbody")).to_contain_text("ready")
    await expect(admin.locator("#log")).to_contain_text("coordinator | started")
    assert await user.locator("#workers, #log, #by-user").count() == 0
    await expect(admin.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    await admin.click("#theme")
    await admin.reload()
    await expect(admin.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    Users(Fleet(folder).archive.storage).revoke(user.name)
    await expect(user.locator("#sign-in .problem")).to_have_text("Your token is no longer valid.")
    await expect(user.locator("main")).to_be_empty()


async def test_it_shows_that_it_loads_and_reconnects_after_a_kill(new_page, model, tmp_path):
    write_shared_crew(tmp_path, {})
    ledger, page, may_load = Ledger(tmp_path / "ledger"), await new_page(), asyncio.Event()
    model.play({"a": [call("pay once"), call("watch it"), "Through."]})

    async def hold_back(route):
        await may_load.wait()
        await route.continue_()

    await page.route("**/views/**", hold_back, times=1)
    with shared_server(tmp_path, model) as first:
        await page.goto(f"{first.url}/#token={ADMIN_TOKEN}")
        await page.wait_for_function("() => getComputedStyle(main, '::after').content.includes('Loading')")
        may_load.set()
        await say(page, "Go.")
        await until(lambda: "watch it" in ledger.lines)
        first.process.kill()
    await expect(page.locator("#offline")).to_contain_text("cannot be reached")
    await page.fill("#message", "A draft")
    with shared_server(tmp_path, model, "--port", first.port):
        await expect(page.locator(".answer:not(#live)")).to_have_text("Through.")
        await expect(page.locator("#offline")).to_be_hidden()
        await expect(page.locator("#message")).to_have_value("A draft")
    assert ledger.lines == ["pay once", "watch it", "watch it"]


async def test_ui_opens_it_signed_in_with_no_token_on_a_command_line(new_page, root):
    write_project(root, {"a": {}})
    command = ["commonadk", "ui", root, "--port", "0", "--user", "dana", "--context", "limit:=5"]
    write(opener := root.parent / "browser", f'#!/bin/sh\necho "$@" > {root.parent}/opened\n').chmod(0o700)
    env, page = os.environ | {"BROWSER": str(opener), "OPENAI_BASE_URL": ""}, await new_page()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as ui:
        try:
            address, _, token = ui.stdout.readline().split()[1].partition("#token=")
            opened = await until(lambda: (path := root.parent / "opened").exists() and path.read_text())
            assert token not in opened and httpx.get(f"{address}console/user").status_code == 401
            await page.goto(opened.strip())
            await say(page, "Hello")
            await expect(page.locator(".answer:not(#live)")).to_contain_text("Hello")
            assert token not in page.url and page.url.startswith(address)
            start = (archive := Fleet(root).archive).read(archive.list(1)[0]["run_id"]).run_state.start
            assert (start.user, json.loads(start.values)) == ("dana", {"limit": 5})
        finally:
            ui.terminate()
