"""The pytest plugin: `--backend`, the `target` fixture, the markers and the closing report."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pytest

import xscan
from xscan import dispatch
from xscan.conformance.target import Target

_ON_REQUEST = {
    "large": "needs gigabytes of memory; runs only if -m names it",
    "exhaustive": "compiles many more kernels; runs only if -m names it",
}
_BACKENDS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--backend`."""
    parser.addoption(
        "--backend",
        action="append",
        default=[],
        metavar="NAME",
        help="an xscan backend that must be there and pass; repeatable (default: all available)",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Declare the markers, and stop if a backend that was asked for cannot run."""
    for marker, meaning in _ON_REQUEST.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}")
    if asked := list(dict.fromkeys(config.getoption("backend"))):
        config.stash[_BACKENDS] = asked
    for name in asked:
        if reason := _why_missing(name):
            raise pytest.UsageError(f"the backend {name!r} cannot run: {reason}")


def _why_missing(backend: str) -> str | None:
    try:
        return None if dispatch.load(backend).devices() else "it lists no device"
    except Exception as error:  # A driver or a plugin may raise anything.
        return str(error) or repr(error)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run each test that takes `target` once for each backend."""
    if "target" in metafunc.fixturenames:
        stash = metafunc.config.stash
        if _BACKENDS not in stash:
            stash[_BACKENDS] = xscan.available_backends()
        metafunc.parametrize("target", stash[_BACKENDS], indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leave out the tests that run only on request."""
    unasked = [marker for marker in _ON_REQUEST if marker not in config.getoption("markexpr")]
    left_out = {item for item in items if any(map(item.get_closest_marker, unasked))}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def target(request: pytest.FixtureRequest) -> Target:
    """Return the backend under test. The functions that it calls are noted in the report."""
    notes = request.node.user_properties

    def note(function: str) -> None:
        if (entry := ("xscan", f"{request.param} {function}")) not in notes:
            notes.append(entry)

    return Target(dispatch.load(request.param), note)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter: Any) -> Any:
    """End with the number of tests that each function passed, and with what did not run."""
    result = yield
    counts = Counter(
        (outcome, *entry.split())
        for outcome in ("passed", "failed")
        for report in terminalreporter.stats.get(outcome, ())
        for key, entry in getattr(report, "user_properties", ())
        if key == "xscan"
    )
    if counts:
        terminalreporter.section("conformance by function")
        for line in _table(counts):
            terminalreporter.line(line, red="FAILED" in line)
    if omissions := _backends_left_out(terminalreporter.config) + _skips(terminalreporter.stats):
        terminalreporter.section("not tested", yellow=True)
        for line in omissions:
            terminalreporter.line(line, yellow=True)
    return result


def _backends_left_out(config: pytest.Config) -> list[str]:
    asked = config.getoption("backend")
    reasons = {
        name: "no --backend names it" if asked else _why_missing(name)
        for name in dispatch.names()
        if name not in asked
    }
    return [f"the {name} backend: {why.splitlines()[0]}" for name, why in reasons.items() if why]


def _skips(stats: dict[str, Any]) -> list[str]:
    """Return a line for each reason to skip, with the files that it applied to."""
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for report in stats.get("skipped", ()):
        reason = report.longrepr[2].removeprefix("Skipped: ").partition(": ")[0]
        name = Path(report.nodeid.partition("::")[0]).stem
        files[reason][name if "::" in report.nodeid else f"all of {name}"] = None
    return [f"{reason}: {', '.join(sorted(names))}" for reason, names in sorted(files.items())]


def _table(counts: Counter[tuple[str, ...]]) -> list[str]:
    def cell(backend: str, function: str) -> str:
        passed, failed = counts["passed", backend, function], counts["failed", backend, function]
        if failed:
            return f"{failed} of {passed + failed} FAILED"
        return f"{passed} passed" if passed else "-"

    backends = sorted({backend for _, backend, _ in counts})
    rows = [["function", *backends]] + [
        [function, *(cell(backend, function) for backend in backends)]
        for function in sorted({function for _, _, function in counts})
    ]
    return [f"{first:<22}" + "".join(f"{text:>19}" for text in rest) for first, *rest in rows]
