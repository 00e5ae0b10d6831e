from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from casd.data.crops import random_crop, view_patches
from casd.data.dataset import TaggedImage
from casd.data.sample import Sample, ViewInput
from casd.data.seeds import DRAWN, Seeds
from casd.data.views import AreaView, View
from casd.engine.muon import orthogonalised
from casd.modeling.dense.roi_heads import pool_bins, pool_mean
from casd.modeling.dense.targets import Trust, build_targets

PATCH = 10
PHOTO = TaggedImage("a", Path("a"), 400, 200, (0, 1))


def painted_sample(seeds):
    """A view at half size, whose maps are 1 inside the first seed."""
    pixels = torch.zeros(1, 100, 200)
    x1, y1, x2, y2 = (seeds.boxes[0] / 2).astype(int)
    pixels[:, y1:y2, x1:x2] = 1
    maps = {"pixels": pixels, "features": F.avg_pool2d(pixels, PATCH)}
    return Sample(PHOTO, [ViewInput(View(100, 200), (200, 100), maps)], seeds=seeds)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_crops_seeds_stay_on_their_objects(mirrored):
    whole, rng = painted_sample(Seeds([[100, 60, 160, 100]], [0], [1])), np.random.default_rng(0)
    seen = 0
    for _ in range(20):
        crop = random_crop(whole, PATCH, (6, 8), rng)
        crop.views[0] = view = crop.views[0]._replace(mirrored=mirrored)
        x1, y1, x2, y2 = crop.place(crop.seeds.boxes)[0, 0].clip(0).astype(int)
        expected = torch.zeros(1, 60, 80)
        expected[:, y1:y2, x1:x2] = 1
        assert torch.equal(view.frozen("pixels"), expected)
        assert torch.equal(view.frozen(), F.avg_pool2d(expected, PATCH))
        seen += bool(expected.any())
    assert seen > 10


@pytest.mark.parametrize(("origin", "of_seeded_tag"), [("a labeller", 0.5), (DRAWN, 1.0)])
def test_what_counts_as_background(origin, of_seeded_tag):
    boxes = [[0, 0, 80, 80], [100, 0, 180, 80], [380, 0, 480, 80]]  # sure, doubtful, and mostly outside
    sample = painted_sample(Seeds(boxes, [0, 0, 0], [0.7, 0, 1], origin))
    targets = build_targets([sample], PATCH, 3, Trust(0.5, 0.5, 0.5), torch.device("cpu"))
    assert targets.boxes.tolist() == [[[0, 0, 4, 4]]]
    assert targets.doubtful.tolist() == [[[5, 0, 9, 4], [19, 0, 20, 4]]]
    plain, doubtful = targets.background_weights(torch.tensor([[False, True]]))[0].tolist()
    assert plain == [of_seeded_tag, 0, 1]  # the second class is a tag with no seed, and the third no tag
    assert doubtful == [0, 0, 1]
    assert targets.box_weight.item() == of_seeded_tag
    assert targets.max_focus.tolist() == [[[of_seeded_tag, of_seeded_tag, 1]]]


@pytest.mark.parametrize(("side", "patches"), [(200, 400), (20, 800), (2, 1300)])
def test_small_seeds_call_for_a_large_view(side, patches):
    assert view_patches([PHOTO], [Seeds([[0, 0, side, side]], [0], [1])], 2.0, 400, 1300) == patches


def test_an_area_view_keeps_its_area_unless_the_photo_is_a_sliver():
    view = AreaView.of(200 * 200)
    sizes = [view.size(*photo, PATCH) for photo in [(50, 50), (4000, 1000), (9000, 10)]]
    assert sizes == [(200, 200), (400, 100), (800, 30)]


def test_pooling_gives_the_means_of_the_bins():
    features, box = torch.rand(1, 8, 10, 3), torch.tensor([[[2.0, 1, 8, 5]]])
    inside = features[0, 1:5, 2:8]
    expected = F.adaptive_avg_pool2d(inside.permute(2, 0, 1), 2).permute(2, 1, 0)
    torch.testing.assert_close(pool_bins(features, box, 2)[0, 0], expected.flatten())
    torch.testing.assert_close(pool_mean(features, box)[0, 0], inside.mean((0, 1)))


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_gives_every_direction_about_the_same_length(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-3
    result = orthogonalised(matrix).float()
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(left.T @ result @ right.T, torch.eye(8), atol=0.4, rtol=0)
