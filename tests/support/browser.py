"""A real browser, with nothing but loopback to reach."""

import contextlib
import shutil

from playwright.async_api import async_playwright, expect

expect.set_options(timeout=60_000)  # it only keeps a failing test from hanging

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--disable-quic"]


@contextlib.asynccontextmanager
async def browser():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, f"this test needs one of {', '.join(_NAMES)} on PATH"
    async with async_playwright() as playwright:
        running = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield running
        finally:
            await running.close()


@contextlib.asynccontextmanager
async def browser_page():
    async with browser() as running:
        yield await running.new_page(viewport={"width": 1280, "height": 900})
