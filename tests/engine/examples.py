"""The examples in the docs that drive a detector with Detectron2's tools."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
PREDICTING, SCORING, TRAINING = re.findall(
    r"```python\n([^`]*)```", PAGE.split("## Detectron2's own tools")[1]
)
GOOD_AP50 = 80
