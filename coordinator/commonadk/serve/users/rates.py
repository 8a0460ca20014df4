"""Holds each named user to their `user_limits`. The coordinator checks their spending again before each model call."""

import asyncio
import math
import time
from functools import partial
from typing import Literal

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from commonadk.engine.limits.allowance import why_used_up
from commonadk.journal import spending
from commonadk.serve.backend import Backend
from commonadk.serve.refusal import Refused

from .user import User


class Rates:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._limiter = MovingWindowRateLimiter(MemoryStorage())

    async def count_request(self, user: User) -> None:
        if user.name is not None:
            await self._count(user.name, "requests_per_minute")

    async def count_run(self, user: User) -> None:
        if user.name is not None:
            allowance = (await self._backend.project()).config.user_limits.of(user.name)
            today = await asyncio.to_thread(self._backend.archive.storage.use, partial(spending.today, user=user.name))
            if cause := why_used_up(user.name, allowance, today):
                raise Refused(429, cause, math.ceil(-time.time() % spending.DAY_SECONDS))
            await self._count(user.name, "runs_per_minute")

    async def _count(self, name: str, limit: Literal["requests_per_minute", "runs_per_minute"]) -> None:
        rate = RateLimitItemPerMinute(getattr((await self._backend.project()).config.user_limits.of(name), limit))
        if not self._limiter.hit(rate, limit, name):
            seconds = max(math.ceil(self._limiter.get_window_stats(rate, limit, name).reset_time - time.time()), 1)
            cause = f"{name} has reached `{limit}` ({rate.amount}), so try again in {seconds} s"
            raise Refused(429, f"{cause}; `user_limits:` in config.yaml sets it", seconds)
