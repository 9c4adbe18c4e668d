"""Work that only a first call does, such as importing and compiling, among threads and forks."""

import contextlib
import functools
import logging  # noqa: F401  Its hook must run after ours: it locks what many imports need.
import os
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast
from weakref import WeakValueDictionary

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_gate = threading.RLock()
_working: list[int] = []
"""The threads that a fork has to wait for."""


class delaying_fork(contextlib.ContextDecorator):
    """Makes another thread's `fork` wait for the body, so that no child inherits a lock of it.

    An import holds such a lock. Bodies never wait for each other. This is a decorator too.
    """

    def __enter__(self) -> None:
        with _gate:
            _working.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        _working.remove(threading.get_ident())


def built_once(limit: int | None) -> Callable[[F], F]:
    """Like `lru_cache(limit)`, but threads with equal arguments share one call, which delays forks.

    A caller waits for no other arguments than its own. It pays a few microseconds even for a hit,
    so a launch should hold on to what it gets.
    """

    def decorate(build: F) -> F:
        remembered = functools.lru_cache(limit)(build)
        locks: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()

        @functools.wraps(build)
        def get(*arguments: Hashable) -> Any:
            key = hash(arguments)
            with delaying_fork():
                with _gate:
                    lock = locks.setdefault(key, threading.RLock())
                with lock:
                    return remembered(*arguments)

        vars(get).update(cache_clear=remembered.cache_clear, cache_info=remembered.cache_info)
        return cast(F, get)

    return decorate


class lazy_property(Generic[T]):
    """A `cached_property` that delays forks, and that racing threads may each compute.

    Python 3.11's own has one lock for all instances, so one compile would stall them all.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        with delaying_fork():
            return cast(
                T, vars(instance).setdefault(self._compute.__name__, self._compute(instance))
            )


def _before_fork() -> None:
    _gate.acquire()
    while set(_working) - {threading.get_ident()}:
        _gate.release()
        time.sleep(0.001)
        _gate.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_gate.release, after_in_child=_gate.release
    )
