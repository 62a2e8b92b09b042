"""Draw boxes once, on the bundled photo of coins, and count coins in every image of a folder.

Usage: python examples/count_folder.py FOLDER
"""

import sys
from pathlib import Path

from ssd_deploy import Counter, Exemplars
from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE
from ssd_deploy.images import image_files

counter = Counter()
coins = Exemplars.from_image(EXAMPLE_IMAGE, EXAMPLE_BOXES)
for path in image_files(Path(sys.argv[1])):
    print(f"{path}: {counter.count(path, exemplars=coins).count}")
