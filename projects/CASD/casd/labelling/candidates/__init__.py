"""The labeller that chooses among the boxes of an open-vocabulary detector.

Boxes are fractions of their photo. Shape letters: N candidates of a photo, T its tags, K classes, Q queries,
P patches, F features.
"""
