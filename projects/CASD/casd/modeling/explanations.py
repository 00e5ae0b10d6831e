"""Whole-image maps that show what a detector looks at."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from casd.data.sample import ViewInput
from casd.modeling.backbones import SplitBackbone, patches_of
from casd.modeling.class_maps import ClassMaps
from casd.modeling.distillation import channel_means
from casd.modeling.regions import block_outputs


@torch.no_grad()
def explain(
    backbone: SplitBackbone, class_maps: ClassMaps | None, views: Sequence[ViewInput], label: int
) -> dict[str, np.ndarray]:
    """Captioned maps in [0, 1], facing the way the photo does."""
    blocks = [block_outputs(backbone, [view]) for view in views]
    size = blocks[0][-1].shape[2:]

    def upright(grid: torch.Tensor, view: ViewInput) -> torch.Tensor:
        return F.interpolate(grid.flip(-1) if view.flipped else grid, size, mode="bilinear")[0, 0]

    rows = zip(blocks, views, strict=True)
    attention = torch.stack(
        [torch.stack([upright(channel_means(b), view) for b in row]) for row, view in rows]
    ).sigmoid()
    attention = (attention - attention.min()) / (attention.max() - attention.min()).clamp(min=1e-6)

    maps = {}
    if class_maps:
        patches = patches_of(backbone, views[0])
        maps["class map"] = upright(class_maps(patches, (label,)).view(1, 1, *patches.grid), views[0])
    for view, row in zip(views, attention, strict=True):
        maps[f"view {view.view.short_side}{', flipped' if view.flipped else ''}"] = row[-1]
    maps["maximum over views"] = attention[:, -1].amax(0)
    maps |= {f"block {q}": one for q, one in enumerate(attention[0], 1)}
    maps["maximum over blocks"] = attention[0].amax(0)
    return {caption: one.cpu().numpy() for caption, one in maps.items()}
