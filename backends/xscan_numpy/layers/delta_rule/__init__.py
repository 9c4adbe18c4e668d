"""The gated delta rule, its step and its backward pass."""

from xscan_numpy.layers.backward import Adjoint
from xscan_numpy.layers.delta_rule import adjoint, forward, operands, step
from xscan_numpy.layers.recurrence import Recurrence

DELTA_RULE = Adjoint(
    layer=Recurrence(
        sizes=operands.sizes_of,
        declare=operands.declare,
        run=forward.run,
        step=step.run,
        state_axis=1,
    ),
    declare=adjoint.declare,
    advance=adjoint.advance,
    reverse=adjoint.reverse,
    takes_notes=True,
)
