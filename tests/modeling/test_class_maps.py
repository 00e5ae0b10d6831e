from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from casd.config import read_config
from casd.data.dataset import TaggedImage
from casd.data.seeds import Seeds
from casd.labelling.fitting import Lesson, fade_scenery, fit_class_maps
from casd.modeling.backbones.vit import Patches
from casd.modeling.class_maps import Agreement, ClassMaps
from casd.modeling.class_maps.objects import normalised_cut

SIDE, CHANNELS = 12, 16
CFG = read_config("voc")


def scene(objects, seed):
    """Patches for (class, x, y) squares of 4 cells. Each object's patches attend to that object."""
    generator = torch.Generator().manual_seed(seed)
    kind, instance = torch.full((SIDE, SIDE), 2), torch.zeros(SIDE, SIDE, dtype=torch.int64)
    for number, (label, x, y) in enumerate(objects, 1):
        kind[y : y + 4, x : x + 4], instance[y : y + 4, x : x + 4] = label, number
    tokens = 3 * torch.eye(CHANNELS)[kind.flatten()] + 0.3 * torch.randn(
        SIDE**2, CHANNELS, generator=generator
    )
    identity = 4 * torch.eye(4)[instance.flatten()]
    return Patches((SIDE, SIDE), tokens, tokens, 0.1 + (instance > 0).view(-1, 1), identity, identity)


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    layouts = [[(k % 3, *rng.integers(8, size=2))] if k % 3 < 2 else [] for k in range(12)]
    images = [
        TaggedImage(str(k), Path(), 1, 1, tuple(o[0] for o in layout)) for k, layout in enumerate(layouts)
    ]
    scenes = [scene(layout, k) for k, layout in enumerate(layouts)]
    model = ClassMaps(CHANNELS, 2, CFG.LABELLER.CLASS_MAPS)

    def read(image):
        return scenes[int(image.name)]

    def sample_tokens(image, count, rng):
        return read(image).tokens[rng.integers(SIDE**2, size=count)]

    lesson = Lesson(images, np.full(len(images), 1 / len(images)), steps=60, rng=rng)
    fit_class_maps(model, lesson, read, sample_tokens)
    return model


def seeds_in_cells(model, objects, tags):
    found = model.objects(scene(objects, 99), tags, TaggedImage("", Path(), SIDE, SIDE))
    return sorted(map(tuple, np.c_[found.classes, found.boxes.round()].tolist()))


def test_tags_alone_teach_where_each_class_is(fitted):
    assert seeds_in_cells(fitted, [(0, 1, 2), (1, 7, 6)], (0, 1)) == [(0, 1, 2, 5, 6), (1, 7, 6, 11, 10)]


def test_neighbours_that_touch_get_a_seed_each(fitted):
    assert seeds_in_cells(fitted, [(1, 2, 4), (1, 6, 4)], (1,)) == [(1, 2, 4, 6, 8), (1, 6, 4, 10, 8)]


def test_an_untagged_image_has_no_seeds(fitted):
    assert seeds_in_cells(fitted, [(0, 1, 2)], ()) == []


def test_scenery_that_draws_no_attention_fades():
    faded = fade_scenery(torch.ones(4, 1), torch.tensor([[1.0], [1.0], [0.05], [0.05]]))
    assert faded.flatten().tolist() == pytest.approx([1, 1, 0.0524, 0.0524], abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_cut_of_two_clusters_is_the_cheapest_of_all(seed):
    rng = np.random.default_rng(seed)
    cluster = rng.permutation(np.arange(8) < 3)
    links = np.triu(rng.uniform(0.5, 1, (8, 8)) * np.where(cluster == cluster[:, None], 1, 0.05), 1)
    affinity = links + links.T
    sides = [np.array(side) for side in product([False, True], repeat=8)][1:-1]
    costs = [affinity[s][:, ~s].sum() * (1 / affinity[s].sum() + 1 / affinity[~s].sum()) for s in sides]
    cost, side = normalised_cut(affinity)
    assert cost == pytest.approx(min(costs))
    assert side.tolist() == cluster.tolist()


def test_boxes_gain_and_move_by_agreeing_with_an_object_of_their_class():
    boxes = torch.tensor([[0.0, 0, 10, 8], [0, 0, 10, 5], [20, 20, 30, 30]])[:, None]
    objects = Seeds([[0, 0, 10, 10]], [2], [0.5])
    moved, scores = Agreement.from_config(CFG)(boxes, torch.ones(3, 3), (0, 2), objects)
    assert scores[:, 2].tolist() == pytest.approx([0.2 + 0.4 * 0.8**2, 0.2 + 0.4 * 0.5**2, 0.2])
    assert scores[:, :2].flatten().tolist() == pytest.approx([0.2] * 6)
    expected = boxes.repeat(1, 3, 1)
    expected[0, 2, 3] = 9.4
    torch.testing.assert_close(moved, expected)


def test_the_likely_classes_are_those_with_a_confident_box():
    assert Agreement.from_config(CFG).likely_classes(torch.tensor([[0.05, 0.0, 0.9], [0.02, 0.3, 0.0]])) == (
        1,
        2,
    )
