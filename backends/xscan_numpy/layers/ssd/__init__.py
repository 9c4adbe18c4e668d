"""The SSD layer, its decoding step and its backward pass."""

from xscan_numpy.layers.backward import Adjoint
from xscan_numpy.layers.recurrence import Recurrence
from xscan_numpy.layers.ssd import adjoint, common, forward, step

SSD = Adjoint(
    layer=Recurrence(
        sizes=common.sizes_of,
        declare=common.declare,
        run=forward.run,
        step=step.run,
    ),
    declare=adjoint.declare,
    advance=forward.advance,
    reverse=adjoint.reverse,
)
