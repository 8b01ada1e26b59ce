"""Action spaces that cannot be listed. Their actions are tuples."""

from kwikbandit.core.spaces.convex import Ball, Box, ConvexSpace, Simplex
from kwikbandit.core.spaces.polytope import Polytope
from kwikbandit.core.spaces.product import Product

__all__ = ["Ball", "Box", "ConvexSpace", "Polytope", "Product", "Simplex"]
