"""The tests that every backend must pass. `xscan conformance --backend NAME` runs them.

A backend is reached only through the public functions and `xscan.contract.Backend`, and its
results are compared with plain references that share no code with any kernel.

Each operator, type and schedule may cost a compile, so the tests spend their breadth of types on
small arrays and their breadth of shapes on a few operators. `-m exhaustive` runs the other
combinations, and `-m large` the arrays of several gigabytes.
"""
