"""Real products, whose state is the product, its rounding error and its signed zero."""

from functools import lru_cache
from math import inf

from xscan.operators import Node, Operator, dtypes
from xscan.operators.compensated import compensated_product
from xscan.operators.recipe import Values
from xscan.operators.rewriting import traced
from xscan_numpy.ir import Value
from xscan_numpy.ir.elementary import fma


@lru_cache(maxsize=1024)
def multiplies(operator: Operator) -> bool:
    """Return whether the operator is such a product, of factors that come with no error."""
    if len(operator.state) != 3 or operator.state[0] not in dtypes.FLOATS:
        return False

    def combine(both: Values) -> Values:
        return *compensated_product(*both[:2], *both[3:5]), both[2] * both[5]

    def is_zero(node: Node, operands: list[bool]) -> bool:
        return (
            node.value == 0 if node.op == "constant" else node.op == "where" and all(operands[1:])
        )

    exact = operator.lift.evaluate([False] * len(operator.inputs), is_zero)[1]
    return (
        exact and not operator.wide and operator.combine == traced(operator.state[:1] * 6, combine)
    )


def times(earlier: Value, error: Value, factor: Value) -> list[Value]:
    """Return a product and its error after one more factor."""
    product = earlier * factor
    return [product, fma(error, factor, fma(earlier, factor, -product))]


def is_finite(x: Value) -> Value:
    """Return which lanes are. A product that is has been so all along."""
    return x.intrinsic("fabs") < inf
