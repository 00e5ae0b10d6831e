import pytest
import torch

from casd.modeling.mining import Candidates
from casd.modeling.mining.seeded import ConfidentMiner, SeedMiner
from tests.modeling.cases import DEVICE, on_each_case, random_batch
from tests.reference import own_miners as plain


@on_each_case
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("miner", "reference"),
    [
        (SeedMiner(), lambda boxes, seeded: plain.seeds(seeded)),
        (ConfidentMiner(0.5, 0.75, 12), lambda boxes, scores: plain.confident(boxes, scores, 0.5, 0.75, 12)),
    ],
)
def test_matches_the_reference(case, seed, miner, reference):
    _, samples, batch = random_batch(case, seed)
    values = torch.randint(5, batch.seeded.shape, device=DEVICE) / 4
    seeds = miner(
        Candidates(batch.boxes, values, batch.is_proposal[..., None] & batch.is_tag[:, None], values, values)
    )
    for b, sample in enumerate(samples):
        boxes = sample.proposals.boxes.tolist()
        pairs = zip(seeds.tag[b].tolist(), seeds.weight[b].tolist(), strict=True)
        found = {r: pair for r, pair in enumerate(pairs) if pair != (-1, 0)}
        assert found == reference(boxes, values[b, : len(boxes), : len(sample.image.tags)].T.tolist())
