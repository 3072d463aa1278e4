"""Work on images in threads, in flat memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

PIXELS_IN_HAND = 20_000_000  # at each stage of the work. A larger image goes through alone
_THREADS = min(os.cpu_count() or 1, 8)


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], pixels: Callable[[Item], int]
) -> Generator[Result, None, None]:
    """`map`, with a bounded number of items, and of their `pixels`, in hand. Closing it waits for threads."""
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[Result]] = deque()
        sizes: deque[int] = deque()
        for item in items:
            size = pixels(item)
            while pending and (len(pending) > _THREADS or sum(sizes) + size > PIXELS_IN_HAND):
                sizes.popleft()
                yield pending.popleft().result()
            if size > PIXELS_IN_HAND:  # in a thread, its freed memory would stay with that thread
                yield function(item)
            else:
                sizes.append(size)
                pending.append(pool.submit(function, item))
        while pending:
            yield pending.popleft().result()
