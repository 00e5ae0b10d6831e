"""The stage that fills the caches of frozen maps and proposals."""

from collections.abc import Sequence
from itertools import batched

from detectron2.utils import comm

from casd.data.dataset import TaggedImage
from casd.data.views import View
from casd.parallel import spread
from casd.progress import progress
from casd.proposals.store import ProposalStore


def fill_caches(images: Sequence[TaggedImage], views: Sequence[View], proposals: ProposalStore) -> bool:
    """Compute what is missing, and say whether all fits. A machine's processes share the work."""
    features = proposals.features
    features.reserve(images, views)
    comm.synchronize()  # so that no process makes room while another writes

    def fill(batch: Sequence[TaggedImage]) -> Sequence[TaggedImage]:
        needed = [view for view in views if any(features.missing(image, [view]) for image in batch)]
        if proposals.view and proposals.view not in needed and any(map(proposals.lacks, batch)):
            needed.append(proposals.view)
        for image, inputs in zip(batch, features.compute(batch, needed), strict=True):
            proposals.lookup(image, inputs)
        return batch

    mine = images[comm.get_local_rank() :: comm.get_local_size()]
    todo = [image for image in mine if features.missing(image, views) or proposals.lacks(image)]
    batches = batched(todo, features.backbone.images_per_pass(views), strict=False)
    done = (image for batch in spread(fill, batches) for image in batch)
    for _ in progress(done, "Features and proposals", len(todo)):
        pass
    comm.synchronize()
    return all(features.has_room(image, view) for image in images for view in views)
