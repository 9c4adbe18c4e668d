"""Says how a call would run."""

from collections.abc import Callable
from typing import Any

from xscan.contract import Explanation
from xscan.frontend import associative, reductions, scans, ssd
from xscan.frontend.calls import Explained, explaining

_HOMES = {module.__name__ for module in (associative, reductions, scans, ssd)}


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Say how `function(*args, **kwargs)` would run, without running or compiling anything.

    Args:
        function: One of xscan's scans, reductions or SSD functions.
        *args: Its arguments, which are checked as usual.
        **kwargs: Likewise.

    Returns:
        An object with `backend` (a name), `copies` (how many arrays would be copied) and `source`
            (the kernels' code). Printed, it also tells the schedule and the scratch memory.
    """
    if getattr(function, "__module__", None) in _HOMES:
        token = explaining.set(True)
        try:
            function(*args, **kwargs)
        except Explained as explained:
            explanation: Explanation = explained.args[0]
            return explanation
        finally:
            explaining.reset(token)
    raise TypeError(
        f"function is {function!r}, but must be a scan, reduction or SSD function of xscan"
    )
