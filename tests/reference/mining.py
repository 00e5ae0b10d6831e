"""The miners for one image, in plain loops over Python numbers.

`boxes[r]` is a proposal's corners; `scores[t][r]` and `q[t][r]` belong to tag t. There is no padding.
Each miner returns `{proposal: (tag, weight)}`. Ties go to the lower index.
"""

import math
from fractions import Fraction
from functools import cache
from itertools import combinations


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union > 0 else 0.0


def oicr(boxes, scores):
    seeds = {}
    for t, score in enumerate(scores):
        if free := [r for r in range(len(boxes)) if r not in seeds]:
            seed = max(free, key=score.__getitem__)
            seeds[seed] = (t, score[seed])
    return seeds


def cap(boxes, scores, q):
    seeds = {}
    for t, score in enumerate(scores):
        if free := [r for r in range(len(boxes)) if r not in seeds]:
            hiding = [r for r in free if q[t][r] <= 0.5]
            seed = max(hiding, key=score.__getitem__) if hiding else min(free, key=q[t].__getitem__)
            seeds[seed] = (t, score[seed])
    return seeds


def mist(boxes, scores):
    seeds = {}
    for t, score in enumerate(scores):
        ranked = sorted(range(len(boxes)), key=score.__getitem__, reverse=True)
        top = ranked[: math.ceil(Fraction(15, 100) * len(boxes))]
        for rank, r in enumerate(top):
            apart = all(iou(boxes[r], boxes[above]) < 0.2 for above in top[:rank])
            if apart and (r not in seeds or score[r] > seeds[r][1]):
                seeds[r] = (t, score[r])
    return seeds


def pcl(boxes, scores):
    seeds = {}
    for t, score in enumerate(scores):
        if free := [r for r in range(len(boxes)) if r not in seeds]:
            lowest = min(top_cluster([score[r] for r in free]))
            centres = graph_centres(boxes, score, [r for r in free if score[r] >= lowest])
            for r in sorted(sorted(centres), key=centres.get, reverse=True)[:5]:
                seeds[r] = (t, centres[r])
    return seeds


def top_cluster(values):
    """The highest cluster of the best 3-means, by trying every pair of cuts in exact arithmetic."""
    if len(set(values)) < 3:
        return [value for value in values if value == max(values)]
    ranked = sorted(values, reverse=True)

    @cache
    def error(start, end):
        run = [Fraction(value) for value in ranked[start:end]]
        mean = sum(run) / len(run)
        return sum((value - mean) ** 2 for value in run)

    n = len(ranked)
    cuts = [i for i in range(1, n) if ranked[i] < ranked[i - 1]]
    _, end = min((error(0, i) + error(i, j) + error(j, n), i) for i, j in combinations(cuts, 2))
    return ranked[:end]


def graph_centres(boxes, score, nodes):
    centres = {}
    while not centres or len(nodes) > 5:
        near = {r: [s for s in nodes if s == r or iou(boxes[r], boxes[s]) > 0.4] for r in nodes}
        centre = max(nodes, key=lambda r: len(near[r]))
        centres[centre] = max(score[r] for r in near[centre])
        nodes = [r for r in nodes if r not in near[centre]]
    return centres
