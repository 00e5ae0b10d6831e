#!/usr/bin/env python
"""Score the seeds, and if asked the trained detector, on a folder of photo sets. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from benchmarks.accuracy.runner import main

    main()
