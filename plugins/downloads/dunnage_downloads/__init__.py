"""Local copies of remote inputs, which the calls of a process share."""

from dunnage import Offer, hookimpl


@hookimpl
def dunnage_download_caches() -> list[Offer]:
    return [Offer("default", "dunnage_downloads.cache:SharedDownloadCache")]
