import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from casd.data.mapper import MultiViewMapper
from casd.data.records import RecordReader
from casd.data.sample import Proposals, collate
from casd.data.seeds import Seeds
from casd.data.views import LoadedImage, View, place_boxes
from casd.features import FeatureStore
from casd.modeling.backbones import SplitBackbone
from casd.modeling.regions import RegionPooler, block_outputs
from casd.modeling.sampling import ProposalSampler
from tests.modeling.cases import random_boxes
from tests.modeling.models import tiny_model

# Each has its own colour, and the left half of each is the brighter.
OBJECTS = np.array([[8, 8, 56, 40], [88, 16, 152, 56], [24, 64, 104, 112]], np.float32)
PATTERN = [(0, False), (0, True), (1, False)]


def painted():
    pixels = np.zeros((120, 160, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(OBJECTS.astype(int)):
        pixels[y1:y2, x1:x2, channel] = 128
        pixels[y1:y2, x1 : (x1 + x2) // 2, channel] = 255
    return LoadedImage("photo.jpg", None, 160, 120, (0, 1), photo=Image.fromarray(pixels))


def transparent_backbone():
    """Its features are the picture, at stride 2."""
    prefix = nn.Conv2d(3, 3, 2, 2, groups=3, bias=False)
    nn.init.constant_(prefix.weight, 1 / 4)
    backbone = SplitBackbone(
        prefix=prefix,
        prefix_shape=(3, 2),
        blocks=[nn.Identity()],
        strides=[2],
        box_head=nn.Identity(),
        box_features=3,
        size_multiple=2,
    )
    backbone.mean.fill_(0)
    backbone.std.fill_(255)
    return backbone


def build_mapper(**settings):
    defaults = {
        "load_views": FeatureStore(transparent_backbone(), 0).load,
        "scales": [View(side, 400) for side in (120, 173, 250)],
        "pattern": PATTERN,
        "random_flip": "horizontal",
        "photometric_from": 1.0,
        "draw_proposals": ProposalSampler(),
    }
    return MultiViewMapper(**defaults | settings)


def draw(mapper, seed, proposals=None, seeds=None, share_done=0.0):
    rng = np.random.default_rng(seed)
    record = mapper(painted(), proposals or Proposals(OBJECTS), seeds or Seeds(), rng, share_done)
    return RecordReader([], 2, "RGB")(record)


@pytest.mark.parametrize("random_flip", ["none", "horizontal", "features"])
def test_every_view_shows_the_same_thing_in_each_proposal(random_flip):
    _, model = tiny_model("voc", MODEL__DEVICE="cpu")
    model.backbone, mapper = transparent_backbone(), build_mapper(random_flip=random_flip)
    samples = [draw(mapper, seed) for seed in range(6)]
    batch = collate(samples, model.device)
    blocks = block_outputs(model.backbone, model._freeze([view for one in samples for view in one.views]))
    regions = RegionPooler("area", 2)(blocks, model.backbone.strides, batch, attend=True)

    assert set(batch.flipped[:, 0].tolist()) == ({False} if random_flip == "none" else {False, True})
    assert {view.view for sample in samples for view in sample.views} <= set(mapper.possible_views())
    upright = torch.eye(3)[:, None, None] * torch.tensor([[1], [0.5]]).expand(2, 2, 1)
    shown = torch.where(batch.flipped[..., None, None, None, None], upright.flip(2), upright)
    torch.testing.assert_close(regions.pooled, shown, atol=0.05, rtol=0)
    attention = upright.mean(-1).sigmoid()[:, None].expand_as(regions.attention)
    torch.testing.assert_close(regions.attention, attention, atol=0.005, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_placing_boxes_keeps_their_order_and_can_be_undone(seed):
    rng = np.random.default_rng(seed)
    photo, size = (tuple(sides) for sides in rng.integers(1, 3000, (2, 2)).tolist())
    boxes = (np.sort(rng.random((30, 2, 2)), 1) * photo).reshape(30, 4).astype(np.float32)
    boxes[:2] = [0, 0, *photo], [0, 0, 0, 0]
    original, flipped = boxes.copy(), bool(seed % 2)
    placed = place_boxes(boxes, photo, size, flipped)
    assert (boxes == original).all() and placed.dtype == np.float32
    assert (placed[:, 2:] >= placed[:, :2]).all()
    np.testing.assert_allclose(placed[0], [0, 0, *size], atol=1e-2)
    np.testing.assert_allclose(place_boxes(placed, size, photo, flipped), boxes, atol=1e-2)


def test_drawn_proposals_keep_the_seeds_and_their_own_fields():
    boxes = random_boxes(50, np.random.default_rng(0)) + np.arange(50, dtype=np.float32)[:, None] / 64
    mapper = build_mapper(draw_proposals=ProposalSampler(per_step=12, seed_bias=3.0, jittered_seeds=3))
    sample = draw(
        mapper, 0, Proposals(boxes, boxes[:, 3], boxes[:, :2]), Seeds(OBJECTS, [0, 1, 1], [1, 1, 0])
    )
    drawn, objectness, context = sample.regions
    assert len(np.unique(drawn, axis=0)) == 12 and (drawn[:2] == OBJECTS[:2]).all()
    assert not objectness[:5].any() and (objectness[5:] == drawn[5:, 3]).all()
    assert not context[:5].any() and (context[5:] == drawn[5:, :2]).all()
    batch = collate([sample], torch.device("cpu"))
    assert (batch.seeded[0].numpy() == np.eye(12, 2)).all() and (
        batch.doubtful[0].numpy() == OBJECTS[2:]
    ).all()


def test_a_sample_depends_on_its_generator_alone():
    mapper = build_mapper(draw_proposals=ProposalSampler(2), photometric_from=0.5)
    first, second, early = (draw(mapper, 3, share_done=share_done) for share_done in (0.5, 0.5, 0.4))
    assert first.noise_seed == second.noise_seed and (first.regions.boxes == second.regions.boxes).all()
    assert torch.equal(first.views[0].data, second.views[0].data)
    assert not torch.equal(first.views[0].data, early.views[0].data)
