import pytest

from casd.data.scenes import generate_scenes


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CASD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The annotation file of a dozen generated scenes, some with no tags."""
    return generate_scenes(tmp_path_factory.mktemp("scenes"), 12, seed=0)
