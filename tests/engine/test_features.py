import shutil

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from PIL import Image

from casd.data.catalog import load_dataset
from casd.data.sample import Proposals
from casd.data.views import main_view
from casd.engine.preparation import fill_caches
from casd.features import FeatureStore
from casd.proposals.store import ProposalStore
from tests.tiny import tiny_config


class Cache:
    def __init__(self, data, budget_gb=1, seed=0, precision="float32"):
        cfg = tiny_config(MODEL__PRECISION=precision, MODEL__DEVICE="cpu")
        torch.manual_seed(seed)
        self.images, self.view = load_dataset(str(data)).images, main_view(cfg)
        self.features = FeatureStore(build_model(cfg).backbone, budget_gb)
        self.proposals = ProposalStore(cfg, self.features, 100)
        fill_caches(self.images, [self.view], self.proposals)

    def entries(self):
        return sorted(self.features.root.glob("*/*/*"))

    def assert_as_if_uncached(self):
        for image in self.images:
            fresh = FeatureStore(self.features.backbone, 0).compute([image], [self.view])[0][0]
            stored = self.features.compute([image], [self.view])[0][0]
            torch.testing.assert_close(stored.data, fresh.data, rtol=0, atol=0)
            uncached = Proposals.from_fractions(self.proposals.generator.search(image, [fresh])[:100], image)
            np.testing.assert_array_equal(self.proposals.get(image).boxes, uncached.boxes)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_second_run_reads_what_the_first_wrote(scenes, precision):
    written = {path: path.stat().st_ino for path in Cache(scenes, precision=precision).entries()}
    cache = Cache(scenes, precision=precision)
    assert len(written) == len(cache.images)
    assert written == {path: path.stat().st_ino for path in cache.entries()}
    assert cache.features.load(cache.images[0], [cache.view])[0].frozen().dtype == getattr(torch, precision)
    cache.assert_as_if_uncached()


def test_truncated_entries_are_recomputed(scenes, tmp_path):
    Cache(scenes)
    whole = {path: path.read_bytes() for path in (tmp_path / "cache").rglob("*.npy")}
    for number, (path, contents) in enumerate(whole.items()):
        path.write_bytes(contents[: (0, 20, -8)[number % 3]])
    Cache(scenes)
    assert whole == {path: path.read_bytes() for path in whole}


def test_a_photo_replaced_under_its_name_is_recomputed(scenes, tmp_path):
    folder = shutil.copytree(scenes.parent, tmp_path / "photos")
    photo = Cache(folder).images[0].path
    Image.open(photo).rotate(180).save(photo)
    Cache(folder).assert_as_if_uncached()


def test_the_budget_holds_across_runs(scenes):
    budget = sum(path.stat().st_size for path in Cache(scenes).entries()) / 2
    cache = Cache(scenes, budget / 1e9, seed=1)
    cache.assert_as_if_uncached()
    assert 0.7 * budget < sum(path.stat().st_size for path in cache.entries()) <= budget
    assert cache.features.load(cache.images[0], [cache.view])[0].frozen().dtype == torch.float32
    assert cache.features.load(cache.images[-1], [cache.view])[0].data.dtype == torch.uint8
