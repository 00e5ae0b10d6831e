"""The one `ROIHeads`. WSDDN, OICR, PCL, MIST and CASD are settings of it.

Shape letters: B images, V views, N proposals, T tags of an image, C classes (the background is class C),
S pooled cells a side, D channels, F features of a box, Q blocks. Losses name branches from 1.
Every loss is computed for each image and then averaged, so that splitting a batch changes nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from torch import Tensor, nn

from casd.data.dataset import Detections
from casd.data.sample import Batch
from casd.modeling import distillation, mil, refinement, regression
from casd.modeling.inverted_attention import InvertedAttention, Phase
from casd.modeling.mining import Candidates, Miner, Picks, build_miners
from casd.modeling.mining.seeded import SeedMiner
from casd.modeling.refinement import Assigner
from casd.modeling.regions import Regions

Embed = Callable[..., Tensor]  # pooled (..., S, S, D) to (..., F); takes `dropout=False`
Noise = Callable[..., Tensor]  # one image's shape to uniform noise (B, *shape), from each image's seed


@dataclass(frozen=True)
class LossWeights:
    """A weight of 0 turns its loss off."""

    mil: float
    spatial: float
    refine: Sequence[float]
    box: float
    iw: float
    lw: float


class Predictions(NamedTuple):
    features: Tensor  # (B, V, N, F)
    classify: Tensor  # (B, V, N, C)
    detect: Tensor  # (B, V, N, C)
    logits: list[Tensor]  # (B, V, N, C + 1) for each branch
    deltas: list[Tensor]  # (B, V, N, 1 or C, 4) for each branch, as they apply to the photo


class Mined(NamedTuple):
    picks: Picks
    boxes: Tensor  # (B, N, 4)

    def first_image(self, tags: Sequence[int]) -> Detections:
        """Its picks, with their weights as scores."""
        tag, weight, boxes = (tensor[0].cpu().numpy() for tensor in (*self.picks, self.boxes))
        picked = tag >= 0
        return Detections(boxes[picked], np.array(tags, np.int64)[tag[picked]], weight[picked])


@ROI_HEADS_REGISTRY.register()
class CASDROIHeads(ROIHeads):
    @configurable
    def __init__(
        self,
        *,
        in_features: int,
        weights: LossWeights,
        miners: Sequence[Miner],
        assigner: Assigner,
        inverted_attention: InvertedAttention | None,
        objective: str,
        temperature: float,
        image_score_power: float,
        share_seeds_until: float,
        mine_regressed_boxes: bool,
        bag_loss: bool,
        class_agnostic_boxes: bool,
        delta_weights: Sequence[float],
        smooth_l1_beta: float,
        per_layer_iw: bool,
        test_branches: Sequence[int],
        init_std: float,
        **kwargs: Any,
    ) -> None:
        """config.py explains the arguments."""
        super().__init__(proposal_matcher=None, proposal_append_gt=False, **kwargs)
        self.weights = weights
        self.miners = miners
        self.assigner = assigner
        self.inverted_attention = inverted_attention
        self.mil_scores, self.mil_loss = mil.OBJECTIVES[objective]
        self.temperature = temperature
        self.image_score_power = image_score_power
        self.share_seeds_until = share_seeds_until
        self.mine_regressed_boxes = mine_regressed_boxes
        self.bag_loss = bag_loss
        self.delta_weights = delta_weights
        self.smooth_l1_beta = smooth_l1_beta
        self.per_layer_iw = per_layer_iw
        self.test_branches = [k - 1 for k in test_branches] or list(range(len(miners)))

        def linear(outputs: int, std: float) -> nn.Linear:
            layer = nn.Linear(in_features, outputs)
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)
            return layer

        self.classify = linear(self.num_classes, init_std)
        self.detect = linear(self.num_classes, init_std)
        self.branches = nn.ModuleList(linear(self.num_classes + 1, init_std) for _ in miners)
        num_deltas = 4 if class_agnostic_boxes else 4 * self.num_classes
        self.regressors = nn.ModuleList(linear(num_deltas, 0.001) for _ in miners if weights.box)

    @classmethod
    def from_config(cls, cfg: CfgNode, in_features: int) -> dict[str, Any]:
        model = cfg.MODEL
        heads, box, refine, inverted = (
            model.ROI_HEADS,
            model.ROI_BOX_HEAD,
            model.REFINE,
            model.INVERTED_ATTENTION,
        )
        phases = [Phase(*phase) for phase in inverted.PHASES]
        return {
            "in_features": in_features,
            "num_classes": heads.NUM_CLASSES,
            "batch_size_per_image": heads.BATCH_SIZE_PER_IMAGE,
            "positive_fraction": heads.POSITIVE_FRACTION,
            "weights": LossWeights(
                mil=model.MIL.WEIGHT,
                spatial=model.MIL.SPATIAL_WEIGHT,
                refine=refine.WEIGHTS,
                box=refine.BOX_WEIGHT,
                iw=model.DISTILL.IW_WEIGHT,
                lw=model.DISTILL.LW_WEIGHT,
            ),
            "miners": build_miners(cfg),
            "assigner": Assigner(
                heads.NUM_CLASSES,
                refine.POSITIVE_IOU,
                refine.NEGATIVE_IOU,
                refine.WEIGHT_BY_SEED,
                refine.REGRESS_TO_MEAN,
                refine.BOX_IOU,
            ),
            "inverted_attention": InvertedAttention(inverted.TRIED, phases, inverted.MIN_DROP)
            if inverted.ENABLED
            else None,
            "objective": model.MIL.LOSS,
            "temperature": model.MIL.TEMPERATURE,
            "image_score_power": model.MIL.IMAGE_SCORE_POWER,
            "share_seeds_until": refine.SHARE_SEEDS_UNTIL,
            "mine_regressed_boxes": refine.MINE_REGRESSED_BOXES,
            "bag_loss": refine.BAG_LOSS,
            "class_agnostic_boxes": box.CLS_AGNOSTIC_BBOX_REG,
            "delta_weights": box.BBOX_REG_WEIGHTS[::2],
            "smooth_l1_beta": box.SMOOTH_L1_BETA,
            "per_layer_iw": model.DISTILL.PER_LAYER_IW,
            "test_branches": refine.TEST_BRANCHES,
            "init_std": box.INIT_STD,
        }

    def rate_factors(self, solver: CfgNode) -> dict[nn.Module, float]:
        return dict.fromkeys([self.branches, self.regressors], solver.REFINE_LR_FACTOR)

    def forward(self, regions: Regions, batch: Batch, embed: Embed) -> Predictions:
        features = embed(regions.pooled)
        if regions.rings is None:
            detect = self.detect(features)
        else:
            frame, context = self.detect(embed(regions.rings)).chunk(2, 2)
            detect = frame - context
        return Predictions(
            features=features,
            classify=self.classify(features),
            detect=(detect / self.temperature).masked_fill(~batch.is_proposal[:, None, :, None], -torch.inf),
            logits=[branch(features) for branch in self.branches],
            deltas=[
                regression.unflip(r(features).unflatten(-1, (-1, 4)), batch.flipped) for r in self.regressors
            ],
        )

    @torch.no_grad()
    def mine(self, predictions: Predictions, batch: Batch, share_done: float) -> list[Mined]:
        """Each branch's picks, from the scores of the stage before it, averaged over the views."""
        eligible = batch.eligible
        mined: list[Mined] = []
        for k, miner in enumerate(self.miners):
            if k > 0 and share_done < self.share_seeds_until:
                mined.append(mined[0])
                continue
            boxes = batch.boxes
            if k == 0:
                scores = mil.wsddn_scores(predictions.classify, predictions.detect)
            else:
                scores = predictions.logits[k - 1].softmax(-1)
                if self.mine_regressed_boxes and predictions.deltas:
                    boxes = self._regress(batch, predictions.deltas[k - 1].mean(1))[:, :, 0]
            scores = scores.mean(1).take_along_dim(batch.tags[:, None], -1)
            candidates = Candidates(boxes, scores, eligible, batch.context, batch.seeded)
            mined.append(_keep_drawn(Mined(miner(candidates), boxes), candidates, batch))
        return mined

    def losses(
        self, regions: Regions, batch: Batch, embed: Embed, noise: Noise, share_done: float
    ) -> tuple[dict[str, Tensor], list[Mined]]:
        predictions = self(regions, batch, embed)
        mined = self.mine(predictions, batch, share_done)
        losses = self._image_losses(predictions, batch)
        distances = self._attention_distances(regions.attention)
        views, proposals = regions.pooled.shape[1:3]
        positives = round(self.batch_size_per_image * self.positive_fraction)

        for k, (picks, pick_boxes) in enumerate(mined):
            if k == 0 or mined[k] is not mined[k - 1]:
                targets = self.assigner(batch, picks, pick_boxes)
            row_noise = noise(proposals, views).mT
            selected = refinement.select(
                targets, (positives, self.batch_size_per_image - positives), row_noise
            )
            logits = predictions.logits[k]
            if self.inverted_attention:
                cell_noise = noise(views, sum(self.inverted_attention.tried), regions.pooled.shape[3] ** 2)
                classify = partial(_classify, self.branches[k], embed)
                logits = self.inverted_attention(
                    logits,
                    regions.pooled,
                    targets,
                    selected,
                    classify,
                    partial(classify, dropout=False),
                    share_done,
                    (row_noise, cell_noise),
                )
            refine_loss = refinement.refinement_loss(logits, targets, selected, self.bag_loss)
            losses[f"loss_refine_{k + 1}"] = self.weights.refine[k] * refine_loss
            if predictions.deltas:
                wanted = regression.encode(batch.boxes, targets.boxes, self.delta_weights)
                box_loss = refinement.box_loss(
                    predictions.deltas[k], wanted, targets, selected, self.smooth_l1_beta
                )
                losses[f"loss_box_{k + 1}"] = self.weights.box * box_loss
            for name, distance in distances.items():
                losses[name] = losses.get(name, 0) + refinement.mean_over(distance, selected)
        return {name: loss.mean() for name, loss in losses.items()}, mined

    def _image_losses(self, predictions: Predictions, batch: Batch) -> dict[str, Tensor]:
        streams = predictions.classify, predictions.detect
        losses = {"loss_mil": self.weights.mil * self.mil_loss(*streams, self.present(batch)[:, None])}
        if self.weights.spatial:
            scores = self.mil_scores(*streams).take_along_dim(batch.tags[:, None, None], -1)
            spatial = mil.spatial_loss(predictions.features, scores, batch.boxes, batch.eligible)
            losses["loss_spatial"] = self.weights.spatial * spatial
        return losses

    def _attention_distances(self, attention: Tensor | None) -> dict[str, Tensor]:
        distances = {}
        if attention is not None and self.weights.iw:
            # IW is a sum over the views, where every other loss is a mean.
            weight = self.weights.iw * attention.shape[1]
            distances["loss_iw"] = weight * distillation.input_wise_distance(attention, self.per_layer_iw)
        if attention is not None and self.weights.lw:
            distances["loss_lw"] = self.weights.lw * distillation.layer_wise_distance(attention)
        return distances

    def present(self, batch: Batch) -> Tensor:
        """(B, C) bool: each image's tags."""
        classes = torch.arange(self.num_classes, device=batch.tags.device)
        return ((batch.tags[..., None] == classes) & batch.is_tag[..., None]).any(1)

    def scored_boxes(self, views: Sequence[Predictions], batch: Batch) -> tuple[Tensor, Tensor]:
        """Boxes (B, N, 1 or C, 4) and scores (B, N, C), averaged over the views and the test branches."""

        def mean(per_view: Callable[[Predictions], list[Tensor]]) -> Tensor:
            return torch.cat([part for view in views for part in per_view(view)], 1).mean(1)

        scores = mil_scores = mean(lambda view: [self.mil_scores(view.classify, view.detect)])
        if self.branches:
            scores = mean(lambda view: [view.logits[k].softmax(-1) for k in self.test_branches])[..., :-1]
        if self.image_score_power:
            scores = scores * mil_scores.sum(1, keepdim=True).clamp(0, 1) ** self.image_score_power
        boxes = batch.boxes[:, :, None]
        if self.regressors:
            boxes = self._regress(batch, mean(lambda view: [view.deltas[k] for k in self.test_branches]))
        return boxes, scores

    def _regress(self, batch: Batch, deltas: Tensor) -> Tensor:
        boxes = regression.decode(batch.boxes[:, :, None], deltas, self.delta_weights)
        return boxes.clamp(min=0).minimum(batch.extent[:, :, None])


def _keep_drawn(mined: Mined, candidates: Candidates, batch: Batch) -> Mined:
    """Where the user has drawn a photo's boxes, no miner knows better."""
    drawn = SeedMiner()(candidates)
    tag, weight = (torch.where(batch.is_drawn, *pair) for pair in zip(drawn, mined.picks, strict=True))
    return Mined(Picks(tag, weight), torch.where(batch.is_drawn[..., None], batch.boxes, mined.boxes))


def _classify(branch: nn.Module, embed: Embed, pooled: Tensor, dropout: bool = True) -> Tensor:
    return branch(embed(pooled, dropout=dropout))
