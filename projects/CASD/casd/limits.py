"""The largest inputs accepted. Each is above what users bring, and is checked before the work it bounds."""

MAX_PIXELS = 250_000_000  # in an image; phones reach 200 megapixels
MAX_PROPOSALS = 100_000  # in an image; selective search in its quality mode gives about 10,000
MAX_CLASSES = 5_000  # LVIS has 1,203
MAX_ANNOTATION_BYTES = 2 * 2**30  # in one file; COCO's largest has 450 MB
