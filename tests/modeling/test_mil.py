import pytest
import torch

from casd.modeling import mil
from tests.modeling.cases import DEVICE, assert_same_loss, normal, on_each_case, random_batch, unpadded
from tests.reference import losses as plain


def without_padding(detect, batch):
    return detect.masked_fill(~batch.is_proposal[:, None, :, None], -torch.inf)


def present(samples, classes):
    return torch.tensor([[[c in one.image.tags for c in range(classes)]] for one in samples], device=DEVICE)


@on_each_case
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("ours", "reference"), [(mil.log_loss, plain.mil), (mil.hinge_loss, plain.hinge)])
def test_image_losses_match_the_reference(case, tied, ours, reference):
    classes, samples, batch = random_batch(case)
    cls, det = (normal(*batch.view_boxes.shape[:3], classes) for _ in range(2))
    if tied:
        cls.data.round_().mul_(0.7)
    assert_same_loss(
        ours(cls, without_padding(det, batch), present(samples, classes)),
        lambda b, v: reference(*(unpadded(x, samples, b, v) for x in (cls, det)), samples[b].image.tags),
        [cls, det],
    )


@on_each_case
def test_scores_match_the_reference(case):
    classes, samples, batch = random_batch(case)
    cls, det = (normal(*batch.view_boxes.shape[:3], classes) for _ in range(2))
    scores = mil.wsddn_scores(cls, without_padding(det, batch))
    expected = plain.wsddn_scores(*(unpadded(x, samples, 1, 2) for x in (cls, det)))
    torch.testing.assert_close(unpadded(scores, samples, 1, 2).float(), expected.float())
    assert not scores.transpose(1, 2)[~batch.is_proposal].any()


@on_each_case
@pytest.mark.parametrize("loss", [mil.log_loss, mil.hinge_loss])
def test_huge_logits_give_finite_losses_and_gradients(case, loss):
    classes, samples, batch = random_batch(case)
    cls, det = (normal(*batch.view_boxes.shape[:3], classes) for _ in range(2))
    value = loss(1e4 * cls, without_padding(1e4 * det, batch), present(samples, classes)).sum()
    assert all(x.isfinite().all() for x in (value, *torch.autograd.grad(value, [cls, det])))


def test_scores_that_round_to_0_and_1_still_teach():
    cls = torch.tensor([[200.0, 0.0]], requires_grad=True)
    loss = mil.log_loss(cls, torch.zeros(1, 2), torch.tensor([False, True]))
    assert loss.item() == pytest.approx(400)
    assert torch.autograd.grad(loss, cls)[0][0].tolist() == pytest.approx([2, -2])


@on_each_case
def test_spatial_loss_matches_the_reference(case):
    classes, samples, batch = random_batch(case)
    fc7 = normal(*batch.view_boxes.shape[:3], 5)
    scores = torch.randint(4, (*fc7.shape[:3], classes), device=DEVICE) / 4
    eligible = batch.is_proposal[..., None] & batch.is_tag[:, None]

    def reference(b, v):
        boxes, tags = samples[b].proposals.boxes.tolist(), samples[b].image.tags
        return plain.spatial(unpadded(fc7, samples, b, v), unpadded(scores, samples, b, v), boxes, tags)

    ours = mil.spatial_loss(fc7, scores.take_along_dim(batch.tags[:, None, None], -1), batch.boxes, eligible)
    assert_same_loss(ours, reference, [fc7])
