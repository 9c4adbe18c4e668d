"""The gated delta rule, its step and its backward pass."""

from xscan_numpy.layers.backward import Adjoint
from xscan_numpy.layers.delta_rule import adjoint, forward
from xscan_numpy.layers.recurrence import Recurrence

DELTA_RULE = Adjoint(
    layer=Recurrence(
        sizes=forward.sizes_of,
        declare=forward.declare,
        run=forward.run,
        per_token=("q", "k", "v", "beta", "log_decay"),
        state_axis=1,
    ),
    declare=adjoint.declare,
    advance=forward.advance,
    reverse=adjoint.reverse,
)
