import numpy as np
import pytest
import torch

from casd.data.views import place_boxes
from casd.modeling import refinement, regression
from casd.modeling.mining import Picks
from casd.modeling.refinement import Assigner
from tests.modeling import cases
from tests.modeling.cases import DEVICE, assert_same_loss, normal, on_each_case, random_batch, unpadded
from tests.reference import losses as plain

RULES = {"OICR": (0.5, (0.0, 0.5)), "SRN": (0.5, (0.1, 0.5)), "release": (0.6, (0.1, 0.4))}


def labelled(case, rule="OICR", seed=0, **options):
    """A batch with random seeds, our targets for it, and the reference's labels for each image."""
    classes, samples, batch = random_batch(case, seed)
    rng = np.random.default_rng(seed)
    tag, weight = torch.full(batch.is_proposal.shape, -1), torch.zeros(batch.is_proposal.shape)
    labels = []
    for b, sample in enumerate(samples):
        boxes, tags, seeds = sample.proposals.boxes.tolist(), sample.image.tags, {}
        for r in rng.permutation(len(boxes))[: 2 * len(tags)].tolist():
            tag[b, r], weight[b, r] = rng.integers(len(tags)), rng.random()
            seeds[r] = tags[tag[b, r]], weight[b, r].item()
        labels.append(plain.assign(boxes, seeds, classes, *RULES[rule]))
    assigner = Assigner(classes, *RULES[rule], **options)
    targets = assigner(batch, Picks(tag.to(DEVICE), weight.to(DEVICE)), batch.boxes)
    return classes, samples, batch, targets, labels


def draw(batch, targets, counts):
    return refinement.select(targets, counts, torch.rand(batch.view_boxes.shape[:3], device=DEVICE))


@on_each_case
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(3))
def test_labels_match_the_reference(case, rule, seed):
    classes, _, _, targets, labels = labelled(case, rule, seed)
    for b, expected in enumerate(labels):
        rows = (targets.positive | targets.negative)[b].nonzero()[:, 0].tolist()
        found = {r: (targets.labels[b, r].item(), targets.weights[b, r].item()) for r in rows}
        assert found == {r: one[:2] for r, one in expected.items()}
    assert torch.equal(targets.positive, targets.labels < classes)


def test_tags_without_seeds_teach_nothing():
    classes, _, batch = random_batch("padded")
    none = Picks(torch.full_like(batch.is_proposal, -1, dtype=torch.int64), 0 * batch.objectness)
    targets = Assigner(classes)(batch, none, batch.boxes)
    logits = normal(*batch.view_boxes.shape[:3], classes + 1)
    assert not refinement.refinement_loss(logits, targets, draw(batch, targets, (0, 0))).any()


@on_each_case
def test_selection_fills_each_quota_as_far_as_it_can(case):
    _, _, batch, targets, _ = labelled(case, "release")
    selected = draw(batch, targets, (2, 6))
    for allowed, quota in ((targets.positive[:, None], 2), (targets.negative[:, None], 6)):
        assert ((selected & allowed).sum(-1) == allowed.sum(-1).clamp(max=quota)).all()
    assert not (selected & ~(targets.positive | targets.negative)[:, None]).any()


@on_each_case
@pytest.mark.parametrize("counts", [(0, 0), (4, 6)])
@pytest.mark.parametrize("bags", [False, True])
def test_refinement_loss_matches_the_reference(case, counts, bags):
    classes, samples, batch, targets, labels = labelled(case, "SRN")
    logits, selected = normal(*batch.view_boxes.shape[:3], classes + 1), draw(batch, targets, counts)

    def reference(b, v):
        drawn = {r: one for r, one in labels[b].items() if selected[b, v, r]}
        return (plain.bag_refinement if bags else plain.refinement)(unpadded(logits, samples, b, v), drawn)

    assert_same_loss(refinement.refinement_loss(logits, targets, selected, bags), reference, [logits])
    huge = refinement.refinement_loss(1e4 * logits, targets, selected, bags).sum()
    assert huge.isfinite() and torch.autograd.grad(huge, logits)[0].isfinite().all()


@on_each_case
@pytest.mark.parametrize(("agnostic", "to_mean"), [(True, False), (False, False), (False, True)])
def test_box_loss_matches_the_reference_in_each_views_own_pixels(case, agnostic, to_mean):
    classes, samples, batch, targets, labels = labelled(case, "release", regress_to_mean=to_mean)
    deltas = normal(*batch.view_boxes.shape[:3], 1 if agnostic else classes, 4)

    def reference(b, v):
        view, photo = samples[b].views[v], (cases.WIDTH, cases.HEIGHT)
        boxes = place_boxes(samples[b].proposals.boxes, photo, view.size, view.flipped).tolist()
        predicted = unpadded(deltas, samples, b, v).expand(-1, classes, -1)
        return plain.box_regression(predicted, boxes, labels[b], classes, to_mean)

    wanted, selected = regression.encode(batch.boxes, targets.boxes, (10, 5)), draw(batch, targets, (0, 0))
    ours = refinement.box_loss(regression.unflip(deltas, batch.flipped), wanted, targets, selected, 1.0)
    assert_same_loss(ours, reference, [deltas])


def test_decoding_undoes_encoding():
    boxes, targets = torch.from_numpy(cases.random_boxes(100, np.random.default_rng(0))).chunk(2)
    moved = regression.decode(boxes, regression.encode(boxes, targets, (10, 5)), (10, 5))
    torch.testing.assert_close(moved, targets)
    assert regression.decode(boxes, torch.full_like(boxes, 1e4), (10, 5)).isfinite().all()
