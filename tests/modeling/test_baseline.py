import pytest
import torch

from benchmarks.baseline import release_losses
from tests.modeling.models import NO_DROPOUT, draw_record, gradients, tiny_model


@pytest.mark.parametrize("seed", range(2))
def test_the_release_recipe_equals_the_benchmarks_dense_baseline(seed, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cfg, model = tiny_model(
        "casd_release_vgg16", PROPOSALS__PER_STEP=200, MODEL__ROI_BOX_HEAD__INIT_STD=3.0, **NO_DROPOUT
    )
    record, results = draw_record(cfg, model, (0, 2), 200, seed, share_done=0.1), []
    for losses in (model([record]), release_losses(model, record)):
        model.zero_grad()
        sum(losses.values()).backward()
        results.append((losses, gradients(model)))
    (ours, our_gradients), (plain, plain_gradients) = results
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-6)
    for name, gradient in plain_gradients.items():
        assert (our_gradients[name] - gradient).norm() <= 2e-3 * gradient.norm() + 1e-6, name

    model.roi_heads.inverted_attention = None
    assert model([record])["loss_refine_1"] < ours["loss_refine_1"], "no proposal was masked"
