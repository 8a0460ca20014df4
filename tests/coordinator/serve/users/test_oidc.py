"""JWTs and the console's sign-in, against a provider on loopback."""

import base64
import time

import pytest
from playwright.async_api import expect

from commonadk import ScriptedModel
from commonadk.conformance.kit.ledger import call
from commonadk.conformance.kit.waiting import wait_until
from commonadk.errors import InvalidRequest
from commonadk.serve.users import oidc
from support.browser import browser_page
from support.issuer import AUDIENCE, SECRET, Issuer, new_key
from support.shared_crew import Person, shared_server, write_shared_crew

pytestmark = pytest.mark.xdist_group("oidc")


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as made:
        yield made


@pytest.fixture(scope="module")
def server(tmp_path_factory, issuer):
    write_shared_crew(folder := tmp_path_factory.mktemp("oidc"), {"lee": "approver"})
    options = "--oidc-issuer", f"{issuer.url}/", "--oidc-audience", AUDIENCE
    with (
        ScriptedModel({"a": [call({"visit": {}}), "Done."]}) as model,
        shared_server(folder, model, *options, COMMONADK_OIDC_CLIENT_SECRET=SECRET) as running,
    ):
        yield running


def test_the_verified_name_is_the_tools_user_and_only_an_account_gives_a_role(server, issuer):
    task = Person(server, issuer.token("auth0|7")).send("Go.")
    assert base64.b64decode(task["artifacts"][1]["parts"][0]["raw"]) == b"['auth0|7', 1, []]"
    for name, role in ("eve", "user"), ("lee", "approver"):
        person = Person(server, issuer.token(name, roles=["admin"]))
        assert person.get("/console/user").json() == {"name": name, "role": role}
        assert "no task" in person.rpc("GetTask", id=task["id"])["message"]


def test_a_token_that_is_not_for_this_server_is_refused(server, issuer):
    faults = [{"aud": "other"}, {"aud": None}, {"iss": "http://localhost:1"}, {"exp": time.time() - 100}, {"exp": None}]
    faults += [{"nbf": time.time() + 100}, {"sub": None}, {"key": new_key()}, {"kid": "other", "key": new_key()}]
    faults += [{"algorithm": "none"}, {"algorithm": "HS256", "key": "k" * 40}]
    tokens = [*(issuer.token("dana", **fault) for fault in faults), "a.b.c", ".."]
    assert [Person(server, token).get("/console/user").status_code for token in tokens] == [401] * len(tokens)


def test_a_new_key_is_picked_up(server, issuer):
    issuer.keys["second"] = new_key()
    wait_until(lambda: Person(server, issuer.token("dana", "second")).get("/console/user").status_code == 200)


def test_other_claims_can_give_the_name_and_the_role(issuer):
    verify = oidc.Issuer(issuer.url, AUDIENCE, "email", "realm.roles", None).verify
    claims = {"email": "d@example.com", "email_verified": True}
    assert verify(issuer.token("7", **claims, realm={"roles": ["x", "approver"]})) == ("d@example.com", "approver")
    assert verify(issuer.token("7", **claims, realm={"roles": "badmin"})) == ("d@example.com", "user")
    with pytest.raises(InvalidRequest, match="has not verified"):
        verify(issuer.token("7", email="d@example.com"))


def test_a_provider_that_cannot_be_trusted_or_reached_is_named(issuer):
    wrong = {
        "http://id.invalid": "must be an https",
        "http://127.0.0.1:9": "cannot read",
        f"{issuer.url}/x": "calls itself",
    }
    for url, cause in wrong.items():
        with pytest.raises(InvalidRequest, match=cause):
            oidc.Issuer(url, AUDIENCE, "sub", None, None)


async def test_the_console_signs_in_through_the_provider_and_returns_to_its_view(server, issuer):
    issuer.signed_in = "dana"
    async with browser_page() as page:
        await page.goto(f"{server.url}/?code=planted&state=planted")
        await expect(page.locator("#sign-in .problem")).to_contain_text("was not begun here")
        await page.goto(f"{server.url}/#/inbox")
        await page.click("#provider")
        await expect(page.locator(".who")).to_have_text("dana · user")
        assert page.url == f"{server.url}/#/inbox"
