"""The causal convolution, its step and its backward pass."""

from xscan_numpy.layers.backward import Adjoint
from xscan_numpy.layers.causal_conv import adjoint, forward
from xscan_numpy.layers.recurrence import Recurrence

CAUSAL_CONV = Adjoint(
    layer=Recurrence(
        sizes=forward.sizes_of,
        declare=forward.declare,
        run=forward.run,
        weights=("weight", "bias"),
    ),
    declare=adjoint.declare,
    advance=forward.advance,
    reverse=adjoint.reverse,
)
