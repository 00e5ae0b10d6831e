"""Selective search (Uijlings et al., 2013), the proposals of the published recipes."""

import cv2
import numpy as np

from casd.errors import InputError

MAX_SIDE = 500  # VOC's size, which the published recipes search at


def selective_search(image: np.ndarray) -> np.ndarray:
    """OpenCV's fast mode on an RGB uint8 image (H, W, 3). Safe to call from several threads.

    Returns:
        (n, 4) float32 distinct boxes, as fractions of the width and height, the whole image among them.
        OpenCV ranks its boxes with the process-wide `rand()`, so that order is dropped for a fixed one.
    """
    if not hasattr(cv2, "ximgproc"):
        raise InputError(
            "Selective search needs OpenCV's contrib modules, which this OpenCV lacks. Run "
            "`pip uninstall opencv-python opencv-python-headless`, then "
            "`pip install opencv-contrib-python-headless`."
        )
    height, width = image.shape[:2]
    shrink = MAX_SIDE / max(height, width)
    if shrink < 1:
        width, height = max(round(width * shrink), 1), max(round(height * shrink), 1)
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)

    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    boxes = np.unique(np.vstack([np.reshape(search.process(), (-1, 4)), [0, 0, width, height]]), axis=0)
    # Largest first, so that keeping only the first k drops the specks.
    boxes = boxes[np.argsort(-boxes[:, 2] * boxes[:, 3], kind="stable")]
    boxes[:, 2:] += boxes[:, :2]
    return (boxes / [width, height, width, height]).astype(np.float32)
