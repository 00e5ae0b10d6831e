"""Class maps: where in an image each of its tags is, learnt from the tags on frozen patch tokens."""


import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import nn


def _patches(tokens):
    return tokens.flatten(1).T.float()


def _affinity(x):
    x = F.normalize(x - x.mean(0), dim=-1).bfloat16()
    return ((x @ x.T).float() / 0.1).softmax(-1)


class ClassMaps(nn.Module):
    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.patch = nn.Linear(channels, num_classes + 1).requires_grad_(False)

    def fit(self, images, tokens, max_iter, seed):
        rng = np.random.default_rng(seed)
        C = self.patch.out_features - 1
        dev = self.patch.weight.device
        lin = nn.Linear(self.patch.in_features, C).to(dev)
        nn.init.zeros_(lin.weight)
        nn.init.zeros_(lin.bias)
        opt = torch.optim.Adam(lin.parameters(), 3e-3)
        for _ in range(max(1, max_iter // 8)):
            opt.zero_grad()
            for i in rng.integers(len(images), size=8):
                x = _patches(tokens(images[i]))
                y = torch.zeros(C, device=dev)
                y[list(images[i].tags)] = 1
                F.binary_cross_entropy_with_logits(
                    lin(x).topk(max(1, len(x) // 5), 0).values.mean(0), y
                ).backward()
            opt.step()
        self.patch.requires_grad_(True)
        opt = torch.optim.Adam(self.patch.parameters(), 3e-3)
        for _ in range(max(1, max_iter // 16)):
            opt.zero_grad()
            for i in rng.integers(len(images), size=8):
                x = _patches(tokens(images[i]))
                tags = torch.tensor(images[i].tags, device=dev)
                y = torch.full((len(x),), C, device=dev)
                if len(tags):
                    with torch.no_grad():
                        a = _affinity(x)
                        m = a @ (a @ lin(x)[:, tags].relu())
                        v, k = (m / m.amax(0).clamp(min=1e-6)).max(1)
                        y = torch.where(v > 0.5, tags[k], torch.where(v < 0.3, y, -100))
                F.cross_entropy(self.patch(x), y).backward()
            opt.step()
        self.patch.requires_grad_(False)

    def forward(self, tokens, tags):
        x = _patches(tokens)
        return (_affinity(x) @ self.patch(x)[:, [*tags, -1]].softmax(-1)[:, :-1]).T.reshape(
            len(tags), *tokens.shape[1:]
        )

    def seeds(self, tokens, tags):
        boxes, weights = [], []
        for t, m in enumerate(self(tokens, tags).cpu().numpy()):
            labels, _ = ndimage.label(m >= 0.4 * m.max())
            areas = np.bincount(labels.ravel())[1:]
            for a, (ys, xs) in zip(areas, ndimage.find_objects(labels)):
                if a >= areas.max() / 5:
                    h, w = m.shape
                    boxes.append([xs.start / w, ys.start / h, xs.stop / w, ys.stop / h])
                    weights.append(np.eye(len(tags))[t])
        return np.array(boxes, np.float32).reshape(-1, 4), np.array(weights, np.float32).reshape(
            len(boxes), len(tags)
        )
