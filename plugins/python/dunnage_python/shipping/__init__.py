"""From a function to the source that a container runs, and the digest of that source for the cache key."""

from dunnage_python.shipping.shipper import Shipment, Shipper

__all__ = ["Shipment", "Shipper"]
