from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import roi_pool

from casd.modeling.boxes import scale_boxes
from casd.modeling.pooling import area_pool, max_pool
from casd.modeling.pooling.area import pool_by_products
from tests.devices import needs_cuda, no_synchronisation, on_each_device
from tests.reference import pooling as reference

in_each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def random_features(*shape):
    """Quarters: exact in bf16, with many ties, both signs and both zeros."""
    return (torch.randn(shape) * 4).round() / 4


def random_boxes(B, N, h, w):
    """Boxes in and around the map. The first are padding, flat, inverted, outside, tiny and on half cells."""
    corners = (torch.rand(B, N, 2, 2) * 1.4 - 0.2) * torch.tensor([w, h])
    boxes = corners.sort(dim=2).values.flatten(2)
    odd = [
        [0, 0, 0, 0],
        [1, 2, 4, 2],
        [4, 4, 1, 1],
        [-9, -9, -3, -3],
        [2.9, 3, 3.1, 3.1],
        [-0.5, 0.5, 2.5, 4.5],
    ]
    boxes[:, : len(odd)] = torch.tensor(odd)
    return boxes


def box_by_box(pool, features, boxes, size, *holes):
    B, N, _ = boxes.shape
    pooled = [
        pool(features[b], boxes[b, n].tolist(), size, *(hole[b, n].tolist() for hole in holes))
        for b in range(B)
        for n in range(N)
    ]
    return torch.stack(pooled).unflatten(0, (B, N))


def with_gradient(pool, features, *args):
    """The result and the gradient of a fixed weighted sum of it, in float64 on the CPU."""
    features = features.clone(memory_format=torch.channels_last).requires_grad_()
    pooled = pool(features, *args)
    assert pooled.dtype == features.dtype
    weights = torch.randint(-2, 3, pooled.shape, generator=torch.Generator().manual_seed(0))
    (gradient,) = torch.autograd.grad(pooled, features, weights.to(pooled))
    return pooled.detach().double().cpu(), gradient.double().cpu()


@on_each_device
@in_each_dtype
@pytest.mark.parametrize(("D", "h", "w", "size"), [(8, 6, 9, 5), (1, 9, 5, 7), (3, 1, 1, 1)])
@pytest.mark.parametrize("pool", [area_pool, pool_by_products])
def test_area_pool_matches_the_reference(device, dtype, D, h, w, size, pool):
    features, boxes = random_features(2, D, h, w), random_boxes(2, 14, h, w)
    expected = with_gradient(partial(box_by_box, reference.area_pool), features.double(), boxes, size)
    actual = with_gradient(pool, features.to(device, dtype), boxes.to(device), size)
    tolerance = 2e-5 if dtype == torch.float32 else 2e-2
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, rtol=0, atol=tolerance * wanted.abs().max())


@on_each_device
def test_area_pool_counts_the_outside_as_zeros(device):
    features = torch.tensor([[[[1.0, 2], [3, 4]]]], device=device)
    boxes = torch.tensor([[[0.0, 0, 2, 2], [0.5, 0, 2.5, 4], [0, 0, 0, 0]]], device=device)
    assert area_pool(features, boxes, 2).flatten(2).tolist() == [
        [[1, 2, 3, 4], [2.5, 1.5, 0, 0], [0, 0, 0, 0]]
    ]


def test_a_speck_in_the_far_corner_of_a_large_map_is_exact():
    features = 100 + torch.rand(1, 2, 300, 400)
    pooled = area_pool(features, torch.tensor([[[399.25, 299.25, 399.5, 299.5]]]), 7)
    assert_close(pooled, features[0, :, -1, -1].expand_as(pooled), rtol=1e-6, atol=0)


def test_area_pool_stays_inside_the_map_whatever_the_box():
    boxes = torch.tensor([[[torch.nan] * 4, [-torch.inf, -torch.inf, torch.inf, torch.inf], [1e30] * 4]])
    pooled, gradient = with_gradient(area_pool, torch.rand(1, 2, 6, 9), boxes, 3)
    assert not pooled.any() and not gradient.any()


@on_each_device
def test_area_pool_keeps_float32_under_autocast(device):
    features, boxes = torch.rand(1, 2, 6, 9, device=device), random_boxes(1, 10, 6, 9).to(device)
    with torch.autocast(device, torch.bfloat16):
        pooled = area_pool(features, boxes, 3)
    assert_close(pooled, area_pool(features, boxes, 3))


@on_each_device
@in_each_dtype
@pytest.mark.parametrize(("D", "h", "w", "size"), [(5, 54, 72, 7), (520, 6, 9, 2), (5, 190, 200, 3)])
def test_max_pool_matches_torchvision(device, dtype, D, h, w, size):
    features, boxes = random_features(2, D, h, w), random_boxes(2, 40, h, w)

    def torchvision_pool(features):
        return roi_pool(features, list(boxes), size).unflatten(0, (2, -1)).permute(0, 1, 3, 4, 2)

    expected, expected_gradient = with_gradient(torchvision_pool, features)
    pooled, gradient = with_gradient(max_pool, features.to(device, dtype), boxes.to(device), size)
    assert torch.equal(pooled, expected)
    assert torch.equal(gradient, expected_gradient.to(dtype).double())


@on_each_device
def test_max_pool_cuts_every_width_as_torchvision_does(device):
    features = torch.arange(130.0).expand(1, 1, 2, -1)
    boxes = torch.tensor([[[0.0, 0, right, 1] for right in range(128)]])
    expected = roi_pool(features, list(boxes), 7).permute(0, 2, 3, 1)
    assert torch.equal(max_pool(features.to(device), boxes.to(device), 7)[0].cpu(), expected)


@on_each_device
@in_each_dtype
def test_max_pool_with_holes_matches_the_reference(device, dtype):
    features, inner = random_features(2, 5, 14, 19), random_boxes(2, 12, 14, 19)
    boxes = torch.cat([inner, inner, scale_boxes(inner, 1.8)], dim=1)
    holes = torch.cat([torch.zeros_like(inner), scale_boxes(inner, 1 / 1.8), inner], dim=1)
    expected = with_gradient(partial(box_by_box, reference.max_pool), features.double(), boxes, 7, holes)
    actual = with_gradient(max_pool, features.to(device, dtype), boxes.to(device), 7, holes.to(device))
    assert_close(actual, expected, rtol=0, atol=0)


@on_each_device
def test_a_hole_keeps_its_rim(device):
    boxes = torch.tensor([[[0.0, 0, 4, 4]]], device=device)
    pooled = max_pool(torch.ones(1, 1, 5, 5, device=device), boxes, 5, holes=boxes)[0, 0, :, :, 0]
    assert pooled.tolist() == [[1] * 5, *[[1, 0, 0, 0, 1]] * 3, [1] * 5]


def test_max_pool_gives_the_same_bits_on_any_number_of_threads():
    features, boxes = torch.randn(2, 7, 9, 9, requires_grad=True), random_boxes(2, 50, 9, 9)
    weights, results, before = torch.randn(2, 50, 3, 3, 7), [], torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            pooled = max_pool(features, boxes, 3)
            results.append((pooled, *torch.autograd.grad(pooled, features, weights)))
    finally:
        torch.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)


def test_max_pool_refuses_other_types():
    with pytest.raises(TypeError, match="float64"):
        max_pool(torch.zeros(1, 1, 2, 2, dtype=torch.float64), torch.zeros(1, 1, 4), 2)


@on_each_device
@pytest.mark.parametrize("pool", [area_pool, max_pool])
def test_no_proposals(device, pool):
    pooled, gradient = with_gradient(
        pool, torch.ones(2, 5, 4, 4).to(device), torch.zeros(2, 0, 4).to(device), 7
    )
    assert pooled.shape == (2, 0, 7, 7, 5)
    assert not gradient.any()


@needs_cuda
@pytest.mark.parametrize("pool", [area_pool, max_pool])
def test_pooling_never_waits_for_the_gpu(pool):
    features, boxes = torch.rand(2, 5, 6, 9).cuda().requires_grad_(), random_boxes(2, 10, 6, 9).cuda()
    with no_synchronisation():
        pool(features, boxes, 7).sum().backward()
