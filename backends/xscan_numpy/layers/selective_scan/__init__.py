"""The selective scan, its step and its backward pass."""

from xscan_numpy.layers.backward import Adjoint
from xscan_numpy.layers.recurrence import Recurrence
from xscan_numpy.layers.selective_scan import adjoint, forward

SELECTIVE_SCAN = Adjoint(
    layer=Recurrence(
        sizes=forward.sizes_of,
        declare=forward.declare,
        run=forward.run,
        weights=("A", "D", "dt_bias"),
    ),
    declare=adjoint.declare,
    advance=forward.advance,
    reverse=adjoint.reverse,
)
