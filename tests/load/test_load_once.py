"""What is built once: who waits for whom, and how much is kept."""

import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from xscan.contract import cache
from xscan.contract.once import built_once, lazy_property


class Slow:
    """A build that, of "slow", does not end until it is told to."""

    def __init__(self):
        self.begun, self.may_end, self.built = threading.Event(), threading.Event(), []

    def __call__(self, name):
        if name == "slow":
            self.begun.set()
            assert self.may_end.wait(60)
        self.built.append(name)
        return {name}


def test_callers_share_a_build_and_wait_for_no_other():
    slow = Slow()
    get = built_once(8)(slow)
    old = get("old")
    with ThreadPoolExecutor(4) as threads:
        waiting = [threads.submit(get, "slow") for _ in range(4)]
        assert slow.begun.wait(60)
        assert get("old") is old
        get("new")
        slow.may_end.set()
    assert len({id(call.result()) for call in waiting}) == 1
    assert slow.built == ["old", "new", "slow"]


def test_a_lazy_property_waits_for_no_other_instance():
    slow = Slow()

    class Launch(str):
        @lazy_property
        def kernel(self):
            return slow(self)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: Launch("slow").kernel)
        assert slow.begun.wait(60)
        quick = Launch("quick")
        assert quick.kernel is quick.kernel
        slow.may_end.set()
    assert slow.built == ["quick", "slow"]


def test_the_oldest_is_dropped():
    get = built_once(2)(Slow())
    kept = [weakref.ref(get(name)) for name in "abc"]
    assert [each() for each in kept] == [None, {"b"}, {"c"}]


@pytest.mark.parametrize(("limit", "value"), [("MOST_FILES", 3), ("MOST_BYTES", 3500)])
def test_the_disk_keeps_what_was_used_last_and_what_is_not_ours(
    monkeypatch, tmp_path, limit, value
):
    monkeypatch.setenv("XSCAN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, limit, value)
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    built = []
    for key in "abcadeadb":
        cache.cached("o", key, lambda key=key: built.append(key) or bytes(1000))
        for path in tmp_path.iterdir():
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
    assert "".join(built) == "abcdeb"
    assert len(list(tmp_path.glob("*.o"))) == 3
    assert (tmp_path / "notes.txt").exists()
