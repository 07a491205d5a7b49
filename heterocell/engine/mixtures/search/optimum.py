"""The optima of a search, which `inference.optimum` defines."""

from heterocell.engine.inference.optimum import Optimum, distinct, optima, ranked

__all__ = ["Optimum", "distinct", "optima", "ranked"]
