"""Operators, written once in Python and traced into graphs that every backend can read."""

from xscan.operators.dtypes import DType
from xscan.operators.graph import Graph, Node
from xscan.operators.operator import Operator

__all__ = ["DType", "Graph", "Node", "Operator"]
