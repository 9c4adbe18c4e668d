"""The operands of the selective scan's kernels."""

from xscan.layers.selective_scan.problem import SelectiveScanProblem
from xscan_cuda.layers.operands import Operands

QUAD = 4
_OF_CHANNELS, _OF_STATES = ("x", "dt", "z", "dy", "y", "dx", "ddt", "dz"), ("B", "C")


class Layer(Operands):
    """The `Layer` of layer.cuh."""

    def __init__(self, problem: SelectiveScanProblem) -> None:
        sizes = dict(problem.axes)
        self.channels = sizes["E"] // max(sizes["G"], 1)
        """Those of one group."""
        super().__init__(problem, (sizes["G"], self.channels))
        self.types += (
            f"constexpr i64 STATE_SIZE = {sizes['N']};\n"
            f"constexpr bool SOFTPLUS = {problem.softplus:d};\n"
        )

    def layouts(self) -> str:
        """Return the `Layout` of each array that has a length, as staging.cuh takes them."""
        return f"struct Layouts {{\n{''.join(map(self._layout, _OF_CHANNELS + _OF_STATES))}}};\n"

    def _layout(self, name: str) -> str:
        of_states = name in _OF_STATES
        last, columns = (3, self.axes["N"]) if of_states else (2, self.channels)
        by_time = self.is_by_time(name, last)
        # A packed sequence may start at any token.
        whole = self.axes["L"] % QUAD == 0 and not self.packed if by_time else columns % QUAD == 0
        quads = whole and name in self.specs and self.is_aligned(name, 1 if by_time else last, QUAD)
        flags = f"OF_STATES = {of_states:d}, BY_TIME = {by_time:d}, QUADS = {quads:d}"
        return f"  struct {name} {{ static constexpr bool {flags}; }};\n"
