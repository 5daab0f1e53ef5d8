import pytest

from dunnage.testing.stores import StoreSuite


class TestLocalStore(StoreSuite):
    many = 50

    @pytest.fixture(params=[str, lambda path: path.as_uri()], ids=["path", "uri"])
    def root(self, request, tmp_path):
        return request.param(tmp_path / "the store")


class TestS3(StoreSuite):
    large_size = 65 * 2**20 + 1

    @pytest.fixture
    def root(self, remote):
        return remote
