"""What a new model can take from the weights of another run."""

from collections.abc import Sequence

from torch import Tensor

from casd.data.readers.entries import class_name

Weights = dict[str, Tensor]


def misfits(saved: Weights, wanted: Weights) -> dict[str, str]:
    """For each weight that only one of them has, or that has two shapes: the difference in words."""
    there, here = ({name: tuple(tensor.shape) for name, tensor in state.items()} for state in (saved, wanted))
    return {
        name: f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
        for name in here | there
        if there.get(name) != here.get(name)
    }


def shared_classes(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """The old index of each new class that has one, whatever its spelling."""
    old_index = {class_name(name): index for index, name in enumerate(old)}
    return {index: old_index[key] for index, key in enumerate(map(class_name, new)) if key in old_index}


def for_other_classes(
    saved: Weights, fresh: Weights, one_class_more: Weights, old: Sequence[str], new: Sequence[str]
) -> Weights:
    """`saved`, with no row left standing for another class. Equal shapes would not show which rows those are.

    A weight belongs to the classes if it is larger in `one_class_more` than in the new model's `fresh`. If it
    has one row for each, then any for the background, shared classes keep theirs. Otherwise it is dropped.
    """
    by_class = misfits(one_class_more, fresh)
    weights = {name: tensor for name, tensor in saved.items() if name not in by_class}
    if not (shared := shared_classes(old, new)):
        return weights
    for name in by_class.keys() & saved.keys() & fresh.keys():
        source, target = saved[name], fresh[name].cpu().clone()
        growth = [
            larger - size for larger, size in zip(one_class_more[name].shape, target.shape, strict=True)
        ]
        expected = tuple(
            size + step * (len(old) - len(new)) for size, step in zip(target.shape, growth, strict=True)
        )
        if sum(growth) == 1 and source.shape == expected:
            source_rows, rows = (tensor.movedim(growth.index(1), 0) for tensor in (source, target))
            rows[list(shared)] = source_rows[list(shared.values())].to(rows.dtype)
            rows[len(new) :] = source_rows[len(old) :]
            weights[name] = target
    return weights
