import pytest
import torch
from torch.testing import assert_close

from casd.modeling.boxes import area, pairwise_intersection, pairwise_iou, scale_boxes
from casd.modeling.mining.base import MINER_REGISTRY, Candidates
from casd.modeling.mining.cap import CAPMiner
from casd.modeling.mining.mist import MISTMiner
from casd.modeling.mining.oicr import OICRMiner
from casd.modeling.mining.pcl import PCLMiner, top_cluster
from tests.devices import needs_cuda, no_synchronisation, on_each_device
from tests.reference import mining as reference

REFERENCES = {
    "OICRMiner": lambda boxes, scores, _: reference.oicr(boxes, scores),
    "MISTMiner": lambda boxes, scores, _: reference.mist(boxes, scores),
    "PCLMiner": lambda boxes, scores, _: reference.pcl(boxes, scores),
    "CAPMiner": reference.cap,
}
SCORES = {
    "uniform": lambda x: x,
    "peaked": lambda x: (8 * x).softmax(dim=1),
    "tied": lambda x: (4 * x).floor() / 4,
    "constant": torch.zeros_like,
    "nearly equal": lambda x: 0.05 + 1e-6 * x,
    "negative": lambda x: -x,
    "same for all tags": lambda x: x[..., :1].expand_as(x),
}
for_each_miner = pytest.mark.parametrize("name", REFERENCES)


def random_candidates(sizes, scores, device):
    """An image for each (proposals, tags). Boxes on a coarse grid repeat, collapse and land on thresholds."""
    torch.manual_seed(0)
    proposals, tags = torch.tensor(sizes).T
    B, N, T = len(sizes), int(proposals.max()), int(tags.max())
    real = torch.arange(N) < proposals[:, None]
    boxes = torch.randint(0, 7, (B, N, 2, 2)).sort(dim=2).values.flatten(2).float() * real[..., None]
    eligible = real[..., None] & (torch.arange(T) < tags[:, None, None])
    context = torch.randint(0, 5, (B, N, T)) / 8 + torch.randint(0, 6, (B, 1, T)) / 8
    fields = boxes, scores(torch.rand(B, N, T)), eligible, context, torch.zeros_like(context)
    return Candidates(*(field.to(device) for field in fields))


def as_dicts(seeds):
    assert (seeds.tag.dtype, seeds.weight.dtype) == (torch.int64, torch.float32)
    assert not seeds.weight[seeds.tag < 0].any()
    return [
        {r: (tag, weights[r]) for r, tag in enumerate(tags) if tag != -1}
        for tags, weights in zip(seeds.tag.tolist(), seeds.weight.tolist(), strict=True)
    ]


def mine(miner, boxes, scores, context=None):
    """The seeds of one image, from lists with a row for each tag."""
    scores = torch.tensor(scores).T[None]
    context = torch.zeros_like(scores) if context is None else torch.tensor(context).T[None]
    eligible = torch.ones_like(scores, dtype=torch.bool)
    return as_dicts(miner(Candidates(torch.tensor([boxes]).float(), scores, eligible, context, 0 * context)))[
        0
    ]


def strips(*starts):
    return [[start, 0, start + 10, 1] for start in starts]


@on_each_device
@for_each_miner
@pytest.mark.parametrize("scores", SCORES)
def test_miner_matches_the_reference(device, name, scores):
    sizes = [(40, 3), (33, 1), (20, 4), (21, 2), (7, 2), (2, 4), (1, 1), (0, 2), (9, 0), (0, 0)]
    candidates = random_candidates(sizes, SCORES[scores], device)
    expected = [
        REFERENCES[name](boxes[:n].tolist(), values[:n, :t].T.tolist(), context[:n, :t].T.tolist())
        for (n, t), boxes, values, _, context, _ in zip(sizes, *candidates, strict=True)
    ]
    assert as_dicts(MINER_REGISTRY.get(name)()(candidates)) == expected


@on_each_device
@pytest.mark.parametrize("name", ["MISTMiner", "PCLMiner"])
def test_miner_matches_the_reference_on_many_proposals(device, name):
    candidates = random_candidates([(1100, 1)], lambda x: (12 * x).floor(), device)
    if name == "PCLMiner":  # a top cluster small enough for the reference's loops
        candidates = candidates._replace(scores=candidates.scores.clamp(min=9))
    expected = REFERENCES[name](candidates.boxes[0].tolist(), candidates.scores[0].T.tolist(), None)
    assert as_dicts(MINER_REGISTRY.get(name)()(candidates)) == [expected]


@on_each_device
@for_each_miner
def test_a_batch_with_no_proposal_has_no_seed(device, name):
    candidates = random_candidates([(0, 1), (0, 2)], SCORES["uniform"], device)
    assert as_dicts(MINER_REGISTRY.get(name)()(candidates)) == [{}, {}]


@for_each_miner
def test_no_gradient_flows_through_seeds(name):
    candidates = random_candidates([(9, 2)], torch.Tensor.requires_grad_, "cpu")
    assert not MINER_REGISTRY.get(name)()(candidates).weight.requires_grad


@needs_cuda
@for_each_miner
def test_mining_never_waits_for_the_gpu(name):
    candidates = random_candidates([(800, 4), (30, 1)], SCORES["uniform"], "cuda")
    with no_synchronisation():
        MINER_REGISTRY.get(name)()(candidates)


def test_oicr_gives_a_second_tag_its_next_best():
    assert mine(OICRMiner(), strips(0, 1, 2), [[1.0, 8, 2], [3, 9, 4]]) == {1: (0, 8), 2: (1, 4)}


def test_cap_wants_a_box_that_hides_the_class():
    scores = [[9.0, 5, 1]]
    assert mine(CAPMiner(), strips(0, 1, 2), scores, [[0.9, 0.5, 0.1]]) == {1: (0, 5)}
    assert mine(CAPMiner(), strips(0, 1, 2), scores, [[0.9, 0.8, 0.6]]) == {2: (0, 1)}


def test_mist_lets_a_dropped_box_suppress_others():
    # NMS would keep the third box, which overlaps only the second.
    assert mine(MISTMiner(percent=100), strips(0, 5, 10, 30), [[4.0, 3, 2, 1]]) == {0: (0, 4), 3: (0, 1)}


def test_pcl_takes_the_best_linked_box_and_its_best_neighbours_score():
    boxes = strips(0, 3, 6, 50, 70, 90)
    assert mine(PCLMiner(), boxes, [[92.0, 90, 91, 93, 50, 1]]) == {1: (0, 92)}
    assert mine(PCLMiner(max_left=0), boxes, [[92.0, 90, 91, 93, 50, 1]]) == {1: (0, 92), 3: (0, 93)}


@on_each_device
def test_equally_good_clusterings_give_the_smallest_top_cluster(device):
    scores = torch.tensor([[0.0, 1, 2, 3], [5, 5, 1, 1], [2, 2, 2, 2]], device=device)
    members = top_cluster(scores, torch.ones_like(scores, dtype=torch.bool))
    assert members.tolist() == [[0, 0, 0, 1], [1, 1, 0, 0], [1, 1, 1, 1]]


def test_pairwise_iou_matches_the_reference():
    boxes = random_candidates([(12, 1), (5, 1)], SCORES["uniform"], "cpu").boxes
    expected = [[[reference.iou(a, b) for b in image[:7]] for a in image] for image in boxes.tolist()]
    assert_close(pairwise_iou(boxes, boxes[:, :7]), torch.tensor(expected))


def test_box_geometry():
    boxes = torch.tensor([[2.0, 2, 6, 4], [0, 0, 0, 0], [5, 3, 9, 9]])
    assert area(boxes).tolist() == [8, 0, 24]
    assert pairwise_intersection(boxes[:1], boxes).tolist() == [[8, 0, 1]]
    assert scale_boxes(boxes, 2).tolist() == [[0, 1, 8, 5], [0, 0, 0, 0], [3, 0, 11, 12]]
