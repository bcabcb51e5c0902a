"""Data sets: reading, checking, generating and augmenting them. Importing this does not import JAX."""

from uavjax.data import synthetic
from uavjax.data.reading import inspect, load
from uavjax.data.splits import with_classes, with_validation

__all__ = ["inspect", "load", "synthetic", "with_classes", "with_validation"]
