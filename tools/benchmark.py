#!/usr/bin/env python
"""Time the project against its baselines and floors. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from benchmarks.runner import main

    main()
