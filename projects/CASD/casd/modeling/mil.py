"""WSDDN: proposal scores that add up to image scores, so that tags can train them.

Logits are float32 (..., N, C). Rows that are padding have a detection logit of -inf.
"""

import torch
from torch import Tensor

from casd.modeling.boxes import pairwise_iou

SPATIAL_RANKS = 10
SPATIAL_IOU = 0.6


def class_log_softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """log s and log(1 - s) of the softmax s over classes, both finite however large the logits."""
    num_classes = logits.shape[-1]
    if num_classes == 1:  # a lone class competes with the background
        logits = torch.cat([logits, torch.zeros_like(logits)], -1)
    log_s = logits.log_softmax(-1)
    # Only the largest s can round to 1; its complement is the sum of the others.
    is_top = torch.zeros_like(log_s, dtype=torch.bool).scatter_(-1, log_s.argmax(-1, keepdim=True), True)
    others = log_s.masked_fill(is_top, -torch.inf)
    log_rest = torch.where(is_top, others.logsumexp(-1, keepdim=True), torch.log1p(-others.exp()))
    return log_s[..., :num_classes], log_rest[..., :num_classes]


def wsddn_scores(classify: Tensor, detect: Tensor) -> Tensor:
    """x = softmax over classes * softmax over proposals."""
    return (classify.sigmoid() if classify.shape[-1] == 1 else classify.softmax(-1)) * detect.softmax(-2)


def log_loss(classify: Tensor, detect: Tensor, present: Tensor) -> Tensor:
    """Cross-entropy of p = sum_r x_r against the tags `present` (..., C), summed over classes."""
    # The weights over proposals add up to 1, so 1 - p is the same sum over 1 - s.
    log_term = torch.where(present.unsqueeze(-2), *class_log_softmax(classify))
    return -(log_term + detect.log_softmax(-2)).logsumexp(-2).sum(-1)


def hinge_scores(classify: Tensor, detect: Tensor) -> Tensor:
    """ContextLocNet's scores: the class logit * softmax over proposals."""
    return classify * detect.softmax(-2)


def hinge_loss(classify: Tensor, detect: Tensor, present: Tensor) -> Tensor:
    image_scores = hinge_scores(classify, detect).sum(-2)
    return (1 - torch.where(present, image_scores, -image_scores)).relu().sum(-1)


def spatial_loss(features: Tensor, scores: Tensor, boxes: Tensor, eligible: Tensor) -> Tensor:
    """Pull the features of high-scoring proposals toward those of the top one that they overlap.

    Args: features (B, V, N, F), the tags' scores (B, V, N, T), boxes (B, N, 4), eligible (B, N, T).
    Returns: (B, V), the mean over an image's tags.
    """
    ranked = scores.detach().masked_fill(~eligible[:, None], -torch.inf).mT.sort(descending=True, stable=True)
    weights, rows = ranked.values[..., :SPATIAL_RANKS], ranked.indices[..., :SPATIAL_RANKS, None]
    top_features = features[:, :, None].take_along_dim(rows, -2).float()
    top_boxes = boxes[:, None, None].take_along_dim(rows, -2)
    is_near = pairwise_iou(top_boxes[..., :1, :], top_boxes)[..., 0, :] >= SPATIAL_IOU
    distances = (top_features - top_features[..., :1, :]).square().sum(-1)
    num_tags = eligible.any(1).sum(-1, keepdim=True).clamp(min=1)
    return (weights.clamp(min=0) * is_near * distances).sum((-1, -2)) / (2 * num_tags)


# MODEL.MIL.LOSS: the proposal scores, and the loss that trains them.
OBJECTIVES = {"log": (wsddn_scores, log_loss), "hinge": (hinge_scores, hinge_loss)}
