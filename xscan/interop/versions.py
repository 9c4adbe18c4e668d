"""What to say of a framework that is too old, or so new that it lacks a name that xscan uses."""

import re
from types import ModuleType

OLDEST = {"jax": "0.7", "torch": "2.5"}


def require_supported(framework: ModuleType) -> None:
    """Refuse a framework that is too old, before anything is looked up in it."""
    name, version = framework.__name__, str(framework.__version__)
    if _release(version) < _release(OLDEST[name]):
        raise ImportError(
            f"xscan needs {name} {OLDEST[name]} or later, but this is {name} {version}: "
            f"run `pip install --upgrade {name}`"
        )


def lost(framework: ModuleType, name: str, feature: str) -> RuntimeError:
    """Return the error for a feature that rests on a name which the framework no longer has."""
    return RuntimeError(
        f"xscan does not support {feature} with {framework.__name__} {framework.__version__}, "
        f"which has no `{name}`: upgrade xscan, or install an earlier {framework.__name__}"
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
