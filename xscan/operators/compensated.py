"""Products that carry their rounding error in a second float.

A tree that multiplies equal factors makes the same rounding error in every branch, so its error
grows with the length where a loop's grows with the square root. Keeping a product as a rounded
value and its error removes that, with no need of a wider type.
"""

from xscan.operators import dtypes
from xscan.operators.recipe import Values
from xscan.operators.tracer import Traced, primitive, where


def multiply_add(a: Traced, b: Traced, c: Traced) -> Traced:
    """Return `a * b + c`, fused if the numbers are real."""
    return primitive("fma", a, b, c) if c.dtype in dtypes.FLOATS else a * b + c


def compensated_product(a: Traced, a_error: Traced, b: Traced, b_error: Traced) -> Values:
    """Multiply two numbers that come with their errors, and return the product with its own."""
    product = a * b
    error = multiply_add(a_error, b + b_error, primitive("fma", a, b, -product))
    return product, multiply_add(a, b_error, error)


def corrected(product: Traced, error: Traced) -> Traced:
    """Add the error back, unless an infinity has spoilt it or it would hide a zero's sign."""
    total = product + error
    return where(abs(total) > 0 if total.dtype in dtypes.FLOATS else total == total, total, product)
