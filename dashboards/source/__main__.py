"""Writes each dashboard's JSON into the folder given, or else into dashboards/."""

import json
import sys
from pathlib import Path

from . import fleet, gpu, workloads

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
boards = {"fleet": fleet.DASHBOARD, "gpu": gpu.DASHBOARD, "workloads": workloads.DASHBOARD}
for name, board in boards.items():
    text = json.dumps(board, indent=2, ensure_ascii=False) + "\n"
    (folder / f"{name}.json").write_text(text, encoding="utf-8")
