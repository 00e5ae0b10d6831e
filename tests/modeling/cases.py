"""Seeded random batches, and comparing a loss with its reference."""

from pathlib import Path

import numpy as np
import pytest
import torch

from casd.data.dataset import TaggedImage
from casd.data.sample import Proposals, Sample, ViewInput, collate
from casd.data.views import View

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WIDTH, HEIGHT = 64, 48
VIEWS = [View(48, 64), View(48, 64, flipped=True), View(36, 64)]

# The number of classes, then each image's number of proposals and its tags.
CASES = {
    "padded": (4, [(30, (0, 2, 3)), (17, (1,))]),
    "no tags": (3, [(9, ()), (12, (0, 2))]),
    "one class": (1, [(14, (0,)), (5, ())]),
    "one proposal": (3, [(1, (1, 2)), (1, (0,))]),
}
on_each_case = pytest.mark.parametrize("case", CASES)


def random_boxes(count, rng):
    """On a coarse grid, so that overlaps tie with each other and with the thresholds."""
    corners = rng.integers(0, 3, (count, 2)) * 8
    return np.concatenate([corners, corners + rng.integers(2, 5, (count, 2)) * 8], 1).astype(np.float32)


def random_sample(count, tags, seed=0, views=VIEWS, share_done=0.5):
    rng = np.random.default_rng([seed, count])
    sizes = [view.size(WIDTH, HEIGHT, 1) for view in views]
    pixels = [torch.from_numpy(rng.integers(0, 256, (3, h, w), np.uint8)) for w, h in sizes]
    return Sample(
        TaggedImage("photo.jpg", Path("photo.jpg"), WIDTH, HEIGHT, tags),
        list(map(ViewInput, views, sizes, pixels, strict=True)),
        Proposals(random_boxes(count, rng), rng.random(count, np.float32)),
        noise_seed=seed,
        share_done=share_done,
    )


def random_batch(case, seed=0):
    """The number of classes, the samples, and their batch."""
    torch.manual_seed(seed)
    classes, images = CASES[case]
    samples = [random_sample(count, tags, seed + i) for i, (count, tags) in enumerate(images)]
    return classes, samples, collate(samples, DEVICE)


def normal(*shape):
    return torch.randn(shape).to(DEVICE).requires_grad_()


def unpadded(tensor, samples, b, v):
    """One view of one image, as the reference takes it."""
    return tensor[b, v, : len(samples[b].proposals.boxes)].cpu().double()


def assert_same_loss(ours, reference, inputs):
    """`ours` (B, V) and `reference(b, v)` agree, and so do their gradients."""
    zero = 0 * sum(one.sum() for one in inputs).cpu().double()  # for a loss with no terms
    plain = torch.stack([zero + reference(b, v) for b, v in np.ndindex(ours.shape)]).view(ours.shape)
    torch.testing.assert_close(ours.cpu().double(), plain, rtol=1e-4, atol=1e-5)
    gradients = [
        torch.autograd.grad(loss.sum(), inputs, retain_graph=True, materialize_grads=True)
        for loss in (ours, plain)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
