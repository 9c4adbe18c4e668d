"""Problems of the selective scan to plan, with no arrays."""

from xscan.contract import Spec, Traits
from xscan.contract.strided import dense
from xscan.frontend.function import REGISTRY


def problem(kind="", b=8, L=2048, E=5120, G=1, N=16, dtype="bfloat16", by_time=False, packed=0):
    """State a sequence, a `_step` or a `_backward` pass, with every option."""
    wide, length = "float64" if dtype == "float64" else "float32", [L] * (kind != "_step")

    def tokens(*last):
        order = (0, *range(2, 2 + len(last)), 1) if by_time else ()
        return dense(Spec((b, *length, *last), dtype, 0), order)

    def array(dtype, *shape):
        return dense(Spec(shape, dtype, 0), ())

    x, B, D, state = tokens(E), tokens(G, N), array(wide, E), array(wide, packed or b, E, N)
    offsets = array("int32", packed + 1) if packed else None
    operands, options = (x, x, array(wide, E, N), B, B, D, x, D, state, offsets), ((True,), False)
    if kind == "_backward":
        operands, options = (*operands, x, state), (True,)
    stated = REGISTRY[f"selective_scan{kind}"].state(Traits("cuda"), operands, options)
    return stated.changed(results=tuple(array(x.dtype, *x.shape) for x in stated.results))
