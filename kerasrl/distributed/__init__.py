"""Collecting on Ray. kerasrl never starts Ray: call `ray.init` yourself."""

from kerasrl.distributed.collector import RayCollector

__all__ = ["RayCollector"]
