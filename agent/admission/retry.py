"""A failed Allocate ends its pod for good, and a slow one holds up every other pod of the node.

So each passing fault says how long it is worth waiting for.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gpufence.core.errors import UnavailableError

_T = TypeVar("_T")

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.5


class NotYetError(UnavailableError):
    def __init__(self, cause: str, remedy: str, seconds: float) -> None:
        super().__init__(cause, remedy)
        self.seconds = seconds  # Counted from the first attempt.


async def with_retries(attempt: Callable[[], Awaitable[_T]]) -> _T:
    now = asyncio.get_running_loop().time
    start, pause = now(), _FIRST_PAUSE
    while True:
        try:
            return await attempt()
        except NotYetError as error:
            if now() - start >= error.seconds:
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
