"""Small annotated datasets, in which each instance is painted its own colour."""

import json

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from support.data import encode, write

KEYPOINTS = ["nose", "left_eye", "right_eye"]


def colour_of(label):
    """The red of an instance. Green is high on its left half, and blue on all of it."""
    return 20 * label


def paint(height, width, boxes):
    """Instance n has label n + 1. Returns the picture, masks and keypoints."""
    image, masks, keypoints = np.zeros((height, width, 3), np.uint8), [], []
    for label, (x1, y1, x2, y2) in enumerate(boxes, 1):
        masks.append(mask := np.zeros((height, width), np.uint8))
        mask[y1:y2, x1:x2] = 1
        image[y1:y2, x1:x2] = (colour_of(label), 0, 255)
        image[y1:y2, x1 : (x1 + x2) // 2, 1] = 255
        y = (y1 + y2) / 2
        keypoints.append([[0, 0, 0], [(3 * x1 + x2) / 4, y, 2], [(x1 + 3 * x2) / 4, y, 1]])
    return (
        image,
        np.array(masks, np.uint8).reshape(-1, height, width),
        np.array(keypoints, np.float32).reshape(-1, 3, 3),
    )


def write_coco(folder, count=7, change=lambda document: None):
    """Image n is wide if n is even, and has n % 4 instances, in each form of segmentation."""
    images, annotations = [], []
    for number in range(count):
        height, width = (60 + number, 90) if number % 2 == 0 else (100, 70 + number % 9)
        boxes = [(5 + 20 * place, 10 + place, 21 + 20 * place, 40) for place in range(number % 4)]
        image, masks, keypoints = paint(height, width, boxes)
        write(folder / f"images/{number}.png", encode(image, "PNG"))
        images.append(
            {"id": 100 + number, "file_name": f"{number}.png", "height": height, "width": width}
        )
        for place, (x1, y1, x2, y2) in enumerate(boxes):
            flat = masks[place].ravel("F")
            runs = np.diff([0, *np.flatnonzero(np.diff(flat)) + 1, flat.size]).tolist()
            text = coco_mask.encode(np.asfortranarray(masks[place]))["counts"].decode()
            forms = [
                [[x1, y1, x2, y1, x2, y2, x1, y2]],
                *({"size": [height, width], "counts": c} for c in (text, runs)),
            ]
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": 100 + number,
                    "category_id": 10 * (place + 1),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "iscrowd": int(place == 2),
                    "segmentation": forms[place],
                    "keypoints": keypoints[place].ravel().tolist(),
                }
            )
    categories = [{"id": 10 * n, "name": f"thing {n}", "keypoints": KEYPOINTS} for n in (3, 1, 2)]
    document = {"images": images[::-1], "annotations": annotations, "categories": categories}
    change(document)
    return folder / "images", write(folder / "instances.json", json.dumps(document))


def write_voc(folder, stem, objects, size=(30, 40)):
    """`objects` are (name, xmin, ymin, xmax, ymax). The mask has a corner of 7, edged by 255."""
    write(folder / f"JPEGImages/{stem}.jpg", encode(np.zeros((*size, 3), np.uint8)))
    entries = "".join(
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>".format(
            *each
        )
        for each in objects
    )
    sizes = "<size><height>{}</height><width>{}</width></size>".format(*size)
    write(folder / f"Annotations/{stem}.xml", f"<annotation>{sizes}{entries}</annotation>")
    mask = np.zeros(size, np.uint8)
    mask[:11, :11], mask[:10, :10] = 255, 7
    image = Image.fromarray(mask)
    image.putpalette([200, 10, 10] * 256)
    write(folder / f"SegmentationClass/{stem}.png", encode(image, "PNG"))
    return mask
