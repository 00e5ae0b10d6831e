"""The project's own miners, in the terms of mining.py."""


def seeds(seeded):
    picks = {}
    for t, weights in enumerate(seeded):
        for r, weight in enumerate(weights):
            if weight > picks.get(r, (None, 0))[1]:
                picks[r] = (t, weight)
    return picks


def cover(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / min((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b))


def confident(boxes, scores, share, max_cover, considered):
    seeds = {}
    for t, score in enumerate(scores):
        ranked = sorted(range(len(boxes)), key=score.__getitem__, reverse=True)[:considered]
        for rank, r in enumerate(ranked):
            clear = all(cover(boxes[r], boxes[above]) < max_cover for above in ranked[:rank])
            unclaimed = r not in seeds or score[r] > scores[seeds[r][0]][r]
            if score[r] >= share * max(score) and clear and unclaimed:
                seeds[r] = (t, 1.0)
    return seeds
