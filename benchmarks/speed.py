"""Time each feature through the command line, the Python API and the studio, against the fastest other library.

    python benchmarks/speed.py [files] [geometry] [training] [examples] [collections] [studio]

The inputs are generated, at a typical size and at ten times that. Cold is the first call with an empty cache, and warm
is the fastest of several more. Kernels are compiled beforehand, except in the row that times compilation. Open3D,
libigl and ocnn are timed if they are installed. A ratio is the peer's time divided by that of shapeparts.
benchmarks/readers.py times the file readers.
"""

import logging
import os
import sys
import tempfile
from pathlib import Path

from cases import collections, few_examples, files, geometry, studio, training
from cases.inputs import BenchmarkInputs
from cases.table import TABLE_HEADER

SECTIONS = {
    "files": files,
    "geometry": geometry,
    "training": training,
    "examples": few_examples,
    "collections": collections,
    "studio": studio,
}


def print_sections(section_names):
    logging.disable()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ |= {"SHAPEPARTS_CACHE": f"{temporary_directory}/cache", "CUDA_VISIBLE_DEVICES": ""}
        inputs = BenchmarkInputs(Path(temporary_directory))
        for name in section_names:
            print(f"\n### {name.capitalize()}\n\n{TABLE_HEADER}", flush=True)
            for row in SECTIONS[name].measure_rows(inputs):
                print(row, flush=True)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= SECTIONS.keys():
        sys.exit(__doc__)
    print_sections(sys.argv[1:] or SECTIONS)
