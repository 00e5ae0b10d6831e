import pytest
import torch

from casd.modeling import distillation
from tests.modeling.cases import DEVICE, assert_same_loss, normal, random_batch
from tests.reference import losses as plain


def test_attention_matches_the_reference():
    _, _, batch = random_batch("one class")
    blocks, strides = [normal(1, 3, 12, 16), normal(1, 5, 6, 8), normal(1, 2, 6, 8)], [4, 8, 8]
    ours = distillation.proposal_attention(blocks, strides, batch.boxes[:1, :4], 3)[0]

    def reference(r, q):
        box = (batch.boxes[0, r] / strides[q]).tolist()
        return plain.attention(blocks[q][0].cpu().double(), box, 3).flatten() @ torch.arange(9.0).double()

    assert_same_loss(ours.flatten(-2) @ torch.arange(9.0, device=DEVICE), reference, blocks)


@pytest.fixture(params=["random", "ties", "all equal", "one view and block"])
def attention(request):
    """(B, V, N, Q, S, S)"""
    torch.manual_seed(0)
    maps = torch.rand((2, 1, 4, 1, 3, 3) if request.param == "one view and block" else (2, 3, 4, 2, 3, 3))
    return {"ties": maps.round(), "all equal": 0 * maps}.get(request.param, maps).to(DEVICE).requires_grad_()


@pytest.mark.parametrize("per_layer", [False, True])
def test_input_wise_distance_matches_the_reference(attention, per_layer):
    flipped = (torch.arange(attention.shape[1], device=DEVICE) == 1).expand(2, -1)

    def reference(b, r):
        views = [one.flip(-1) if v == 1 else one for v, one in enumerate(attention[b, :, r].cpu().double())]
        blocks = range(attention.shape[3]) if per_layer else [-1]
        return sum(plain.distance_to_maximum([view[q] for view in views]) for q in blocks)

    ours = distillation.input_wise_distance(distillation.unflip(attention, flipped), per_layer)
    assert_same_loss(ours.sum(1), reference, [attention])


def test_layer_wise_distance_matches_the_reference(attention):
    assert_same_loss(
        distillation.layer_wise_distance(attention).sum(-1),
        lambda b, v: sum(map(plain.distance_to_maximum, attention[b, v].cpu().double())),
        [attention],
    )


def test_spread_leaves_out_padding():
    attention = torch.tensor([[0.0, 1, 0, 1], [0.7, 0.7, 0.7, 0.7], [9, 0, 0, 0]]).view(1, 1, 3, 1, 2, 2)
    is_proposal = torch.tensor([[True, True, False]])
    assert distillation.attention_spread(attention, is_proposal) == pytest.approx(0.25)
