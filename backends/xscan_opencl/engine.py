"""The scan and reduce engines: a schedule's passes, ready to launch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from xscan.contract import Array, Geometry, Launch, Loop, ReduceGeometry, ScanGeometry
from xscan.operators.c import pack_parameters
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.device import Device, Limits
from xscan_opencl.program import pack, program
from xscan_opencl.runtime import Call, Fitted, Kernel, enqueue
from xscan_opencl.schedule import SCRATCH, Pass, Schedule, schedule_reduction, schedule_scan


class OpenCLKernels:
    """The `Kernels` of this backend. Their buffers are PyOpenCL's arrays themselves."""

    name = "opencl"

    def scan(self, geometry: ScanGeometry, device: Hashable) -> Launch:
        """Schedule a scan."""
        assert isinstance(device, Device)
        return Fitted(partial(_Passes, schedule_scan, geometry, device), device)

    def reduce(self, geometry: ReduceGeometry, device: Hashable) -> Launch:
        """Schedule a reduction."""
        assert isinstance(device, Device)
        return Fitted(partial(_Passes, schedule_reduction, geometry, device), device)

    def map(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule an elementwise function, as scans of one element."""
        once = Loop(1, (0,) * len(geometry.accessors))
        lines = ScanGeometry(**vars(geometry), axis=once, exclusive=False, readable=1)
        return self.scan(lines, device)

    @property
    def layers(self) -> Mapping[str, Callable[[Any], Launch]]:
        """The planner of each layer."""
        from xscan_opencl import ssd

        return {"ssd": ssd.forward, "ssd_step": ssd.step}


kernels = OpenCLKernels()


class _Passes:
    """The `Launch` of a schedule."""

    def __init__(
        self, plan: Callable[..., Schedule], geometry: Geometry, device: Device, limits: Limits
    ) -> None:
        schedule = plan(geometry, limits)
        self._steps = [_Step(step, device) for step in schedule.passes]
        self._parameters = geometry.parameters
        self.kernels = [step.kernel for step in self._steps]
        self.scratch_bytes = schedule.scratch_bytes
        self.schedule = "; then ".join(map(str, schedule.passes))
        sweeps = [step.sweep for step in schedule.passes]
        self._written = {walk.track.slot for sweep in sweeps for walk in sweep.outputs} - {None}
        self._read = {slot for step in self._steps for slot in step.slots} - self._written

    @property
    def source(self) -> str:
        return "\n".join(dict.fromkeys(step.kernel.source for step in self._steps))

    def __call__(self, buffers: Sequence[Any], stream: Any, scratch: Any) -> None:
        parameters = pack_parameters([buffers[slot] for slot in self._parameters])
        arrays: Any = [*buffers, scratch]
        assert arrays[SCRATCH] is scratch
        enqueue(
            stream,
            [step.call(arrays, parameters) for step in self._steps],
            [arrays[slot] for slot in self._read],
            [arrays[slot] for slot in self._written],
        )


class _Step:
    """One pass, with all that is the same at every call worked out."""

    def __init__(self, step: Pass, device: Device) -> None:
        source, layout, indirect = program(step, device.limits)
        self.kernel = Kernel(source, "sweep", device, step.tiling.group_size)
        self._groups = step.groups
        self._tracks = [walk.track for walk in step.sweep.walks]
        self.slots = [track.slot for track in self._tracks if track.slot is not None]
        self._origin = pack([track.offset for track in self._tracks])
        self._layout = _constant_buffer(layout, device) if indirect else layout

    def call(self, arrays: Sequence[Array], parameters: bytes) -> Call:
        """Return the launch of this pass on some arrays."""
        arguments, origin, shifted = [], self._origin, False
        for slot in self.slots:
            arguments.append(arrays[slot].base_data)
            shifted = shifted or arrays[slot].offset
        if shifted:
            origin = pack([
                offset if slot is None else offset + arrays[slot].offset // ITEMSIZE[dtype]
                for slot, dtype, offset, *_ in self._tracks
            ])  # fmt: skip
        return self.kernel, self._groups, (*arguments, parameters, origin, self._layout)


def _constant_buffer(content: bytes, device: Device) -> Any:
    import pyopencl as cl

    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return cl.Buffer(device.context, flags, hostbuf=content)
