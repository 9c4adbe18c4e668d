"""The allocator of the shared queue on a GPU, where allocating takes as long as scanning."""

import warnings
from typing import Any


class Pool:
    """Reuses buffers, but holds no spare ones once half of the device's memory is taken.

    PyOpenCL's usual pool makes each new buffer resident with a migration command, so that it can
    notice a full device. Under several threads those commands crash or hang NVIDIA's driver.
    """

    def __init__(self, queue: Any) -> None:
        from pyopencl.tools import DeferredAllocator, MemoryPool

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Memory pools expect non-deferred")
            self._pool = MemoryPool(DeferredAllocator(queue.context))
        self._most = queue.device.global_mem_size // 2

    def __call__(self, size: int) -> Any:
        """Return a buffer of at least `size` bytes."""
        pool = self._pool
        buffer = pool.allocate(size)
        if pool.managed_bytes > self._most:
            pool.free_held()  # In time, since a buffer takes up memory only from its first use.
        return buffer
