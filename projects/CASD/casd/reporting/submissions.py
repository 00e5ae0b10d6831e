"""Results in the source's own terms: what pycocotools and the benchmarks' servers take."""

from collections.abc import Sequence

from casd.data.catalog import VOC_CLASSES
from casd.data.dataset import Dataset, Detections
from casd.files import OutputFolder
from casd.reporting.coco_files import write_coco_results
from casd.reporting.formats import voc_results

COCO_RESULTS = "coco_instances_results.json"
VOC_RESULTS = "results/VOC2012/Main/comp3_det_test_{}.txt"


def has_hidden_answers(dataset: Dataset) -> bool:
    boxed = any(len(objects.classes) for objects in dataset.objects or [])
    return not boxed and not any(image.tags for image in dataset.images)


def submission_files(dataset: Dataset) -> list[str]:
    return [COCO_RESULTS] if _has_ids(dataset) else list(_voc_files(dataset))


def write_submission(folder: OutputFolder, dataset: Dataset, detections: Sequence[Detections]) -> None:
    if _has_ids(dataset):
        with folder.write(COCO_RESULTS) as file:
            write_coco_results(file, dataset, detections)
    else:
        for name, label in _voc_files(dataset).items():
            folder.write_text(name, "".join(voc_results(dataset.images, detections, label)))


def _has_ids(dataset: Dataset) -> bool:
    return bool(dataset.category_ids) and all(image.source_id is not None for image in dataset.images)


def _voc_files(dataset: Dataset) -> dict[str, int]:
    """Each file's class."""
    names = [name.casefold() for name in dataset.classes] if has_hidden_answers(dataset) else []
    return {VOC_RESULTS.format(name): label for label, name in enumerate(names) if name in VOC_CLASSES}
