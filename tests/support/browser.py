"""A real browser, with nothing but loopback to reach."""

import contextlib
import shutil

from playwright.async_api import async_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--disable-quic"]


@contextlib.asynccontextmanager
async def browser_page():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, f"this test needs one of {', '.join(_NAMES)} on PATH"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield await browser.new_page(viewport={"width": 1280, "height": 900})
        finally:
            await browser.close()
