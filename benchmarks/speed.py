"""What added boards gain, against one board and against Ray: `make bench`, as root.

`CASES="hop tiles"` runs only those. `PHOTOS=DIR` names a folder of JPEG files. Without it, 200
are cut from the three samples, which is enough for speeds but says little of agreement. With
PHOTOS, each case rewrites its part of the table and the plot in docs/performance.md.
The case `yolox` needs `YOLOX=yolox_nano.onnx` and `VIDEO=FILE`, and `half` a processor with bf16.
It exits with 1 if a bar is missed.
"""

import sys

from boards import costs, precision, scaling
from boards.suite import run_cases

CASES = {
    "resnet": scaling.resnet,
    "int8": precision.int8,
    "half": precision.half,
    "int8_boards": precision.int8_boards,
    "budget": precision.budget,
    "yolox": precision.yolox,
    "vgg": scaling.vgg,
    "tiles": scaling.tiles,
    "batch": scaling.batch,
    "codecs": costs.codecs,
    "hop": costs.hop,
    "jpeg": costs.jpeg,
    "replicas": costs.replicas,
}


if __name__ == "__main__":
    sys.exit(run_cases("speed", CASES))
