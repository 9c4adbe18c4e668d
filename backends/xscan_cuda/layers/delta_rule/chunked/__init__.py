"""Plans for the passes over the states on tensor cores. work.cuh explains the terms."""

from struct import pack
from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.operators.dtypes import HALVES
from xscan_cuda.layers import tile_maps
from xscan_cuda.layers.delta_rule.chunked import spans
from xscan_cuda.layers.delta_rule.layer import Layer
from xscan_cuda.layers.launch import TILE, TILE_BYTES, WARPGROUP, LayerLaunch, Pass
from xscan_cuda.runtime import Device, Kernel

_SMALLEST_SIZE, _LARGEST_KEY = 16, 256
_LARGEST_COUNT = 1 << 30
_PRECISE_PARTS = 2
_STAGED = "q", "k", "v", "dy", "y"
_DEPTHS = (5, 4), (4, 3), (3, 3), (4, 2), (3, 2), (2, 2), (2, 1), (1, 1)
"""Stages and solutions, the best first."""
_REGISTERS = {
    (1, 1): (256, 160, 88),
    (1, 2): (192, 128, 64),
    (1, 3): (160, 96, 32),
    (2, 1): (176, 120, 40),
}
"""Of a state's warpgroup, a solver and the producer, by the number of the first two."""
_SUMMARY_SOLVERS = 3


class Mode(NamedTuple):
    """What a pass makes."""

    records: bool = False
    reverse: bool = False
    summary: bool = False

    @property
    def needs_queries(self) -> bool:
        """Whether it makes `y`, or takes in its gradient."""
        return self.reverse or not (self.records or self.summary)


class Policy(NamedTuple):
    """The tuning constants of `delta_rule_chunked`."""

    units: int
    solvers: int
    """Warpgroups that do the work within chunks."""
    stages: int
    solutions: int
    shared_bytes: int
    threads: int
    state_registers: int
    solver_registers: int
    producer_registers: int


class CarryPolicy(NamedTuple):
    """The tuning constants of `delta_rule_carry`."""

    threads: int
    rows: int = 4
    units: int = 1


def fits(layer: Layer, device: Device, modes: tuple[Mode, ...] = (Mode(),)) -> bool:
    """Return whether a layer's types and sizes are for these kernels, on this GPU."""
    sizes = layer.axes
    types = {layer.specs[name].dtype for name in ("q", "k", "v", "dy") if name in layer.specs}
    return (
        device.architecture >= 80
        and len(types) == 1
        and types <= set(HALVES)
        and min(sizes["K"], sizes["V"]) >= _SMALLEST_SIZE
        and sizes["K"] <= _LARGEST_KEY
        and all(0 < size < _LARGEST_COUNT for size in (*sizes.values(), layer.pieces(TILE)))
        and all(_shared_bytes(layer, mode, 1, 1, 1) <= _room(device) for mode in modes)
    )


def launch(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule the forward pass."""
    walk = Walk(layer, device, layer.axes["G"])
    passes = walk.passes(Mode(), 0, layer.axes["G"])
    return LayerLaunch(layer, passes, walk.schedule, [0, walk.summary_bytes], walk.maps)


class Walk:
    """Passes over the states of some groups at a time. Their scratch is records, then summaries."""

    def __init__(self, layer: Layer, device: Device, groups: int) -> None:
        """`groups` is the most of any round."""
        self.layer, self.device = layer, device
        self._per_group = layer.axes["H"] // layer.axes["G"]
        # Four warpgroups have registers enough only if they can share them unevenly.
        self._roomy = device.architecture == 90 and layer.panels <= 2
        heads = groups * self._per_group
        self.partition = spans.partition(layer, device, heads, [1, 2] if self._roomy else [1])
        self._cuts = self.partition.cuts(layer)
        summary = 4 * TILE * TILE * layer.panels * (layer.units + layer.panels) + 16
        self.summary_bytes = self._cuts * self.partition.of_summaries().spans * heads * summary
        names = [name for name in layer.specs if name in _STAGED]
        self._mapped = tile_maps.can_map(layer, device, *names, packed=True)
        self._engine_alone = self._mapped and not layer.packed
        maps = {name: tile_maps.map_of(layer, name) for name in names if self._mapped}
        self.maps = [(name, each.at) for name, each in maps.items()]
        """For the `LayerLaunch`."""
        self.head = (
            f"#define MAPPED {self._mapped:d}\n"
            f"{tile_maps.declared(maps)}typedef {layer.specs['v'].dtype} Half;\n"
        )
        """What every kernel of that launch starts with."""
        self._kernels: dict[Mode, Kernel] = {}

    @property
    def schedule(self) -> str:
        """For `explain`."""
        units, count, *_ = self.partition
        return (
            f"chunked: chunks of {TILE} on tensor cores "
            f"({'wgmma' if self.device.architecture == 90 else 'mma.sync'}), "
            f"{units} x {TILE} value channels a block, in {count:,} spans"
            + (" that may cut a sequence" if self._cuts else "")
            + (", summed up in halves" if self.partition.pieces > 1 else "")
            + (", with the copy engine" if self._mapped else "")
        )

    def passes(self, mode: Mode, first_group: int, groups: int) -> list[Pass]:
        """Return the launches of one pass for one round. One in reverse must follow one forward."""
        layer, heads = self.layer, groups * self._per_group

        def walk(mode: Mode, partition: spans.Partition) -> Pass:
            units, count, *shares = partition
            if mode not in self._kernels:
                self._kernels[mode] = self._kernel(mode, units)
            transitions = mode.summary and not mode.reverse
            blocks = count * heads * spans.blocks_per_head(layer, units, summary=transitions)
            members = pack("6q", first_group, groups, count, *shares)
            return Pass(self._kernels[mode], blocks, members)

        full, ahead = walk(mode, self.partition), self.partition.of_summaries()
        if not self._cuts:
            return [full]
        summary, policy = Mode(reverse=mode.reverse, summary=True), CarryPolicy(layer.panels * TILE)
        file, head = "delta_rule/chunked/carry.cu", self.head + _definitions(summary)
        carry = layer.kernel("delta_rule_carry", file, self.device, policy, head)
        blocks = (ahead.spans > 2) * heads * ceil_div(layer.axes["V"], policy.rows)
        first = walk(summary, ahead)
        return [first, Pass(carry, blocks, first.members), full]

    def _kernel(self, mode: Mode, units: int) -> Kernel:
        layer = self.layer
        sized = ((*depth, _shared_bytes(layer, mode, units, *depth)) for depth in _DEPTHS)
        stages, solutions, size = next(x for x in sized if x[2] <= _room(self.device))
        # A state that only sums its span up leaves registers for one more.
        light = mode.summary and self._engine_alone and not (mode.reverse or layer.by_channel)
        most = (_SUMMARY_SOLVERS if light else 2) if self._roomy and units == 1 else 1
        solvers = max(min(most, stages - 1, solutions), 1)
        threads = (units + solvers + 1) * WARPGROUP
        policy = Policy(
            units, solvers, stages, solutions, size, threads, *_REGISTERS[units, solvers]
        )
        layouts = "".join(layer.describe(name) for name in ("q", "k", "v", "dy", "y", "log_decay"))
        short = layer.by_channel or layer.normalizes or not self._engine_alone
        head = "#define RECOMPUTE_INDICES\n" * short
        head += f"{self.head}{_definitions(mode)}struct Layouts {{\n{layouts}}};\n"
        file = "delta_rule/chunked/chunked.cu"
        return layer.kernel("delta_rule_chunked", file, self.device, policy, head)


def _definitions(mode: Mode) -> str:
    return "".join(f"#define {name.upper()} {on:d}\n" for name, on in mode._asdict().items())


def _room(device: Device) -> int:
    """Return the dynamic shared memory that is left beside the `Assignment`."""
    return device.shared_bytes - 1024


def _shared_bytes(layer: Layer, mode: Mode, units: int, stages: int, solutions: int) -> int:
    """Return a bound on the size of the stages and the solutions, which the kernel checks."""
    writers = layer.by_channel * (1 if mode.reverse else _PRECISE_PARTS)
    numbers = 1024 * (1 + (layer.by_channel and layer.panels > 1))
    stage = ((1 + mode.needs_queries + writers) * layer.panels + units) * TILE_BYTES + numbers
    solution = _PRECISE_PARTS * (1 + mode.needs_queries) * TILE_BYTES + 2048
    return stages * stage + solutions * solution
