import pytest
import torch

from casd.modeling.inverted_attention import InvertedAttention, Phase
from casd.modeling.refinement import Targets
from tests.modeling.cases import DEVICE, assert_same_loss, normal, on_each_case, random_batch, unpadded
from tests.reference import losses as plain

PHASES = [Phase(0.0, 3, 5, 2, 3), Phase(0.6, 4, 7, 1, 2)]
TRIED = 5, 8


@on_each_case
@pytest.mark.parametrize(("progress", "phase"), [(0.59, PHASES[0]), (0.6, PHASES[1])])
def test_matches_the_reference(case, progress, phase):
    classes, samples, batch = random_batch(case)
    B, V, N, _ = batch.view_boxes.shape
    pooled, hidden, output = normal(B, V, N, 3, 3, 2), normal(18, 6), normal(6, classes + 1)
    labels = torch.randint(classes + 1, (B, N), device=DEVICE)
    positive, negative = batch.is_proposal & (labels < classes), batch.is_proposal & (labels == classes)
    row_noise, cell_noise = torch.rand(B, V, N, device=DEVICE), torch.rand(B, V, sum(TRIED), 9, device=DEVICE)
    selected = batch.is_proposal[:, None] & (torch.rand(B, V, N, device=DEVICE) < 0.8)

    def classify(features):
        return (features.flatten(-3) @ hidden.to(features) / 4).tanh() @ output.to(features)

    def reference(b, v):
        groups = []
        for kind, count, one_in, noise in zip(
            (positive, negative), TRIED, phase[3:], cell_noise[b, v].split(TRIED), strict=True
        ):
            rows = [r for r in range(N) if kind[b, r] and selected[b, v, r]]
            rows = sorted(rows, key=lambda r: -row_noise[b, v, r])[:count]
            groups.append((one_in, [(r, labels[b, r].item(), noise[i].tolist()) for i, r in enumerate(rows)]))
        features = unpadded(pooled, samples, b, v)
        return plain.inverted_attention(features, classify, groups, *phase[1:3], 0.02).sin().sum()

    targets = Targets(labels, None, None, None, positive, negative, None)
    logits = InvertedAttention(TRIED, PHASES, 0.02)(
        classify(pooled), pooled, targets, selected, classify, classify, progress, (row_noise, cell_noise)
    )
    assert hidden.grad is None
    assert N == 1 or not torch.allclose(logits, classify(pooled))
    ours = (logits.sin().sum(-1) * batch.is_proposal[:, None]).sum(-1)
    assert_same_loss(ours, reference, [pooled, hidden, output])
