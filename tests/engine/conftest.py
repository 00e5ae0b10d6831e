import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog

from tests.blocks import block_scenes
from tests.engine.examples import PREDICTING


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    return block_scenes(folder / "train", 32, seed=0), block_scenes(folder / "test", 16, seed=1)


@pytest.fixture
def script(trained, blocks, tmp_path, monkeypatch):
    """The names of a user's script that has run the first example, with no pretrained weights to be had."""

    def offline(*arguments):
        raise ConnectionError("no route")

    monkeypatch.setattr("casd.modeling.backbones.base.hf_hub_download", offline)
    photos = blocks[1].parent
    names = {
        "RUN": trained,
        "PHOTO": photos / "001.png",
        "ANNOTATIONS": blocks[1],
        "PHOTOS": photos,
        "OUT": tmp_path,
    }
    names = {name: str(path) for name, path in names.items()}
    exec(PREDICTING.replace("\nbgr =", "\ncfg.MODEL.BACKBONE.PRETRAINED = 'some/model'\nbgr ="), names)
    names["cfg"].DATALOADER.NUM_WORKERS = 0
    yield names
    if "my_test" in DatasetCatalog:
        DatasetCatalog.remove("my_test")
        MetadataCatalog.remove("my_test")
