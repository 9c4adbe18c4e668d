"""The kernel cache on disk. It is disposable: whatever goes wrong with it costs a compile."""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

MOST_BYTES, MOST_FILES = 1 << 29, 4096
"""Past either, the files that were used longest ago are deleted."""

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OURS = re.compile(r"[0-9a-f]{40}\.[\w.]+")
"""The folder is the user's choice, and may hold other files."""


def directory() -> Path | None:
    """Return the cache folder, or `None` if there can be none that only this user writes."""
    try:
        if chosen := os.environ.get("XSCAN_CACHE_DIR"):
            folder = Path(chosen).expanduser()
        else:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "xscan"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    # The files are machine code, so whoever can write them can run code as this user.
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if hasattr(os, "geteuid") and (shared or status.st_uid != os.geteuid()):
        return None
    return folder


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """Return what `build` makes, from the cache if it is there and whole.

    Args:
        kind: The file name's suffix.
        key: Everything that the bytes depend on: source, options, compiler version and target.
        build: Compiles.
    """
    folder = directory()
    if folder is None:
        return build()
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.{kind}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            with contextlib.suppress(OSError):
                os.utime(path)
            return content
    content = build()
    with contextlib.suppress(OSError):
        _write_atomically(path, hashlib.sha256(content).digest() + content)
        _trim(folder)
    return content


def _write_atomically(path: Path, content: bytes) -> None:
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=path.name, suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Give up if another process deletes a file first: that one is trimming."""
    with os.scandir(folder) as entries:
        files = [entry for entry in entries if _OURS.fullmatch(entry.name)]
    files.sort(key=lambda entry: -entry.stat().st_mtime_ns)
    total = 0
    for number, entry in enumerate(files):
        total += entry.stat().st_size
        if total > MOST_BYTES or number >= MOST_FILES:
            Path(entry).unlink()
