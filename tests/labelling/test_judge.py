"""Choosing among candidates, in a made-up world where each object has a whole, a part and a loose box."""

import pytest
import torch
import torch.nn.functional as F

from casd.config import default_config
from casd.labelling.candidates.evidence import Evidence
from casd.labelling.candidates.examples import Truth
from casd.labelling.candidates.finder import Offers
from casd.labelling.candidates.judge import fit_judge
from casd.labelling.candidates.picking import Choices, doubt_parts, pick
from casd.labelling.candidates.trust import tag_clarities, trust_in_picks
from casd.labelling.candidates.words import as_words, choose_queries
from casd.modeling.boxes import pairwise_iou, scale_boxes

SETTINGS = default_config().LABELLER.CANDIDATES
WIDTH, CLUTTER = 12, 40
WORDS = torch.eye(WIDTH)  # the first two are the classes' wholes, the next two their parts, and then water
WATER, NONSENSE = 4, WORDS[-2:]


def photo(label, generator, map_on_water=False):
    """Its evidence, and the boxes of its object's whole and part. Class 0 is always on water."""

    def boxes(count, side):
        corners = 0.6 * torch.rand(count, 2, generator=generator) + 0.05
        return torch.cat([corners, corners + side], 1)

    whole = boxes(1, 0.3)
    part = scale_boxes(whole, 0.45)
    looks = 0.1 * torch.randn(3 + CLUTTER, WIDTH, generator=generator)
    looks[0, label] += 1
    looks[1, 2 + label] += 0.7
    looks[1, label] += 0.5
    looks[2, WATER] += label == 0
    looks[3:, 5:-2] += 0.5
    inside, around = torch.zeros(2, len(looks), 1)
    inside[:2], around[1] = (0.1, 0.1) if map_on_water else (0.9, 0.9)
    inside[2] = map_on_water
    ones = torch.ones(len(looks), 1)
    every_box = torch.cat([whole, part, torch.tensor([[0.0, 0, 1, 1]]), boxes(CLUTTER, 0.08)])
    candidates = Offers(every_box, F.normalize(looks).half(), -0.9 * ones, 8 * ones)
    return Evidence((label,), candidates, looks.half(), inside, around), whole, part


def world(**options):
    generator = torch.Generator().manual_seed(0)
    return zip(*(photo(row % 2, generator, **options) for row in range(60)), strict=True)


def best_boxes(evidence, names=NONSENSE, drawn=()):
    truths = [Truth(box, torch.tensor([row % 2]), torch.tensor([True])) for row, box in enumerate(drawn)]
    truths += [None] * (len(evidence) - len(truths))
    queries = choose_queries(evidence, truths, WORDS[:-2], names, SETTINGS)
    judge = fit_judge(evidence, truths, queries, SETTINGS, torch.float32, seed=0)
    return [judge.picks(judge.describe(one)).boxes[:1] for one in evidence]


def mean_iou(found, wanted):
    return torch.cat([pairwise_iou(a, b) for a, b in zip(found, wanted, strict=True)]).mean()


def test_wholes_are_found_even_where_the_names_mean_nothing():
    evidence, wholes, _ = world()
    assert mean_iou(best_boxes(evidence), wholes) > 0.95


def test_a_name_that_predicts_the_tags_overrules_a_map_on_the_scenery():
    evidence, wholes, _ = world(map_on_water=True)
    assert mean_iou(best_boxes(evidence, WORDS[:2])[::2], wholes[::2]) > 0.95
    assert mean_iou(best_boxes(evidence)[::2], wholes[::2]) < 0.2


def test_a_few_drawn_parts_make_parts_of_the_other_photos():
    evidence, _, parts = world()
    assert mean_iou(best_boxes(evidence, drawn=parts[:10])[10:], parts[10:]) > 0.9


def test_a_few_loose_boxes_loosen_the_other_photos():
    evidence, wholes, _ = world()
    loose = [scale_boxes(whole, 1.25) for whole in wholes]
    assert (
        mean_iou(wholes, loose)
        < 0.7
        < 0.85
        < mean_iou(best_boxes(evidence, drawn=loose[:10])[10:], loose[10:])
    )


def test_a_class_with_no_photo_in_the_sample_is_searched_for_by_its_name():
    evidence, _, _ = world()
    queries = choose_queries(evidence, [None] * 60, WORDS[:-2], WORDS[-3:], SETTINGS)
    torch.testing.assert_close(queries.embeddings[2], WORDS[-1])


def picked(*rows):
    table = torch.tensor(rows)
    picks = doubt_parts(pick(table[:, :4], table[:, 4:], SETTINGS))
    return list(zip(picks.boxes.tolist(), picks.is_sure.tolist(), strict=True))


def test_a_group_gives_way_to_its_members():
    members = [0.0, 0, 0.25, 0.5], [0.5, 0, 0.75, 0.5]
    assert picked([0, 0, 0.75, 0.5, 1.0], [*members[0], 0.95], [*members[1], 0.9]) == [
        (m, True) for m in members
    ]


def test_a_part_is_doubtful_and_its_whole_stays():
    whole, part = [0.0, 0, 0.75, 0.5], [0.0, 0, 0.25, 0.25]
    assert picked([*whole, 1.0], [*part, 0.95]) == [(whole, True), (part, False)]


def test_a_tag_keeps_its_best_box_however_poor_but_never_an_empty_one():
    assert picked([1.0, 0, 1, 0.5, 0.3], [0, 0, 0.5, 0.5, 0.2], [0.5, 0.5, 1, 1, 0.1]) == [
        ([0, 0, 0.5, 0.5], True)
    ]


@pytest.mark.parametrize("name", ["StopSign", "stop_sign", "Stop-sign", "stop sign"])
def test_names_are_read_as_words(name):
    assert as_words(name) == "stop sign"


def test_a_confident_name_is_trusted_where_every_photo_has_its_tag():
    evidence, wholes, _ = world(map_on_water=True)
    queries = choose_queries(evidence[::2], [None] * 30, WORDS[:-2], WORDS[:1], SETTINGS)
    judge = fit_judge(evidence[::2], [None] * 30, queries, SETTINGS, torch.float32, seed=0)
    assert mean_iou([judge.picks(judge.describe(one)).boxes[:1] for one in evidence[::2]], wholes[::2]) > 0.95


def test_a_photo_with_one_tag_outweighs_a_crowded_one_and_each_class_keeps_its_total():
    weights = tag_clarities([(0,), (0, 1, 2), (1, 2), ()], 4, power=1)
    torch.testing.assert_close(weights[:, 0], torch.tensor([1.5, 0.5, 1, 1]))
    torch.testing.assert_close(weights.sum(0), torch.full((4,), 4.0))


def test_picks_are_trusted_only_for_the_class_whose_drawn_boxes_they_match():
    box, sure = torch.tensor([[0.0, 0, 0.5, 0.5]]), torch.tensor([True])
    picks = Choices(box, torch.tensor([0]), torch.ones(1), sure)
    agreeing = picks, (0,), Truth(box, torch.tensor([0]), sure)
    differing = picks, (1,), Truth(box + 0.3, torch.tensor([1]), sure)
    assert trust_in_picks([agreeing, differing] * 5, 3).tolist() == [1, 0, 0]
    assert trust_in_picks([agreeing], 3).tolist() == [0, 0, 0]
