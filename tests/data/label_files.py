"""Writers of small label files, for the tests of pairing and decoding."""

import json

import numpy as np

from tests.helpers import save_image

CRACK_FORMATS = ("mask", "labelme", "coco", "yolo")
LANE_FORMATS = ("tusimple", "culane", "labelme")
FRAME_SIZE = (160, 128)


def write_images(root, *names):
    for name in names:
        save_image(root / name, np.zeros(FRAME_SIZE[::-1], np.uint8))


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def write_coco(path, file_names, instances=(), size=FRAME_SIZE):
    """Give every image the same (class name, segmentation) `instances`."""
    document = {
        "images": [
            {"id": index, "file_name": name, "width": size[0], "height": size[1]}
            for index, name in enumerate(file_names)
        ],
        "categories": [{"id": name, "name": name} for name, _ in instances],
        "annotations": [
            {"image_id": index, "category_id": name, "segmentation": segmentation}
            for index in range(len(file_names))
            for name, segmentation in instances
        ],
    }
    write_text(path, json.dumps(document))


def write_tusimple(path, raw_files):
    records = [{"raw_file": name, "lanes": [[5, 9]], "h_samples": [50, 99]} for name in raw_files]
    write_text(path, "\n".join(map(json.dumps, records)))
