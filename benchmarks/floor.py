"""Prints the CPU seconds that a training image must cost: entropy decoding down to its crop's end.

The extension is asked for one pixel of the crop's last row, so it steps over all blocks before
that. A file that it declines, such as a progressive one, counts with a whole decode.
"""

import random
import sys
import time
from pathlib import Path

from contenders.recipe import Recipe, draw_window
from feedline_service.media.images.jpeg import CAN_DECODE_REGIONS, Jpeg
from feedline_service.media.images.orientation import Window

if __name__ == "__main__":
    if not CAN_DECODE_REGIONS:
        sys.exit("the floor needs the JPEG extension, which is not built")
    random.seed(0)
    files, spent = Recipe("train", sys.argv[1]).files(), 0.0
    for file in files:
        jpeg = Jpeg(Path(file).read_bytes(), "rgb", upright=False)
        top, _, height, _ = draw_window(*jpeg.shape[:2])
        started = time.thread_time()
        jpeg.decode_window(Window(top + height - 1, 0, 1, 1))
        spent += time.thread_time() - started
    print(spent / len(files))
