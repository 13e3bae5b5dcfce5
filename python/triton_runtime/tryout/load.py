"""Many requests at once, and how long they took."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json

PERCENTILES = (50, 95, 99)


def measure(ask: Callable[[], object], count: int, concurrent: int) -> Json:
    def timed(_: int) -> float | Error:
        start = time.perf_counter()
        try:
            ask()
        except Error as error:
            return error
        return time.perf_counter() - start

    ask()  # A fault that every request would have is reported once, and the model warms up.
    start = time.perf_counter()
    with ThreadPoolExecutor(concurrent) as pool:
        outcomes = list(pool.map(timed, range(count)))
    seconds = time.perf_counter() - start
    times = sorted(outcome for outcome in outcomes if isinstance(outcome, float))
    errors = [str(outcome) for outcome in outcomes if isinstance(outcome, Error)]
    return {
        "requests": count,
        "concurrent": concurrent,
        "failed": len(errors),
        "first_error": errors[0] if errors else None,
        "requests_per_second": round(len(times) / seconds, 2),
        **{
            f"p{rank}_ms": round(1000 * times[math.ceil(len(times) * rank / 100) - 1], 2)
            if times
            else None
            for rank in PERCENTILES
        },
    }
