"""Says how a call would run."""

from collections.abc import Callable
from typing import Any, NoReturn

from xscan.contract import Explanation, Plan
from xscan.frontend.calls import watcher
from xscan.frontend.function import REGISTRY


class _Explained(BaseException):
    """Carries an `Explanation` out of a public function, in place of running it."""


def _stop(plan: Plan, operands: Any, out: Any) -> NoReturn:
    raise _Explained(plan.explain(operands, out))


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Say how `function(*args, **kwargs)` would run, without running or compiling anything.

    Args:
        function: One of xscan's scans, reductions or layers.
        *args: Its arguments, which are checked as usual.
        **kwargs: Likewise.

    Returns:
        An object with `backend` (a name), `copies` (how many arrays would be copied) and `source`
            (the kernels' code). Printed, it also tells the schedule and the scratch memory.

    Examples:
        >>> xscan.explain(xscan.cumulative_sum, np.ones((3, 4)).T, axis=0).copies
        0
    """
    if getattr(function, "__name__", "") in REGISTRY and function.__module__.startswith("xscan."):
        token = watcher.set(_stop)
        try:
            function(*args, **kwargs)
        except _Explained as explained:
            explanation: Explanation = explained.args[0]
            return explanation
        finally:
            watcher.reset(token)
    raise TypeError(f"function is {function!r}, but must be a scan, reduction or layer of xscan")
