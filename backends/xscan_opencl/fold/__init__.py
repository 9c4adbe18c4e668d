"""The one engine of scans, reductions and maps."""

from xscan.contract import Geometry
from xscan_opencl.device import Limits
from xscan_opencl.fold.program import step
from xscan_opencl.fold.schedule import schedule_for
from xscan_opencl.launch import Plan


def plan(geometry: Geometry, limits: Limits) -> Plan:
    """Plan a scan, a reduction or a map."""
    schedule = schedule_for(geometry, limits)
    passes = schedule.passes
    written = {out.accessor.slot for each in passes for out in each.sweep.outputs}
    read = {accessor.slot for accessor in geometry.accessors} - written
    slots = [[slot for slot in group if slot is not None] for group in (read, written)]
    steps = [step(each, geometry.parameters, limits) for each in passes]
    return Plan(steps, "; then ".join(map(str, passes)), slots[0], slots[1], schedule.scratch_bytes)
