"""S3, GCS and Azure storage for Dunnage."""

from dunnage import Offer, hookimpl


@hookimpl
def dunnage_stores() -> list[Offer]:
    return [Offer(scheme, "dunnage_objectstore.store:ObjectStore") for scheme in ("s3", "gs", "az", "abfs", "abfss")]
