import pytest


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to an empty directory, and let tasks read its dunnage.toml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DUNNAGE_CONFIG")
