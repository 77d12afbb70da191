"""Calls that run no published network do not import PyTorch, which takes seconds."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

STORED_INDEX_PATH = Path(__file__).parents[1] / "stored" / "index-1.gz"


@pytest.mark.parametrize(
    "expression",
    [
        "sp.load('shapes/c0.obj')",
        "sp.label_poses('shapes', 'labels', 'pose_labels')",
        "sp.search(sp.Index('chairs.index'), 'c0', part='back')",
        "sp.search(sp.Index('chairs.index'), 'c0', part='back', by='embedding')",
        "sp.train('shapes', tags='tags.csv', method='voxels', effort=0.01).segment(sp.load('shapes/c0.obj')).label",
    ],
    ids=["load", "label_poses", "search_by_distance", "search_by_embedding", "voxels"],
)
def test_call_does_not_import_torch(expression, few_chairs):
    (few_chairs.root / "chairs.index").write_bytes(gzip.decompress(STORED_INDEX_PATH.read_bytes()))
    script = f"import sys\nimport shapeparts as sp\nassert len({expression})\nprint('torch' in sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], cwd=few_chairs.root, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout == "False\n"
