from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from roadeye.core.errors import FileError
from roadeye.data.formats.coco import UNCATEGORISED, draw_instances, parse_coco

PATH = Path("coco.json")
IMAGE = {"id": 1, "file_name": "a.jpg", "width": 8, "height": 6}
POLYGON = [2, 1, 6, 1, 6, 4, 2, 4]
EXPECTED_MASK = np.zeros((6, 8), np.uint8)
EXPECTED_MASK[1:4, 2:6] = 1
COMPRESSED_COUNTS = coco_mask.encode(np.asfortranarray(EXPECTED_MASK))["counts"].decode()


def make_document(*annotations):
    return {
        "images": [IMAGE],
        "categories": [{"id": 0, "name": "patch"}, {"id": 1, "name": "seal"}],
        "annotations": [{"image_id": 1, "category_id": 1} | item for item in annotations],
    }


def draw_seal(*annotations):
    (image,) = parse_coco(make_document(*annotations), PATH)
    return draw_instances(image.instances, ["seal"], image.size, PATH).index


@pytest.mark.parametrize(
    "segmentation",
    [
        [POLYGON],
        POLYGON,
        np.reshape(POLYGON, (-1, 2)).tolist(),
        [[7, 5, 8, 5], POLYGON, [0, 0], []],
        {"size": [6, 8], "counts": [13, 3, 3, 3, 3, 3, 3, 3, 14]},
        {"size": [6, 8], "counts": COMPRESSED_COUNTS},
    ],
    ids=["polygon", "flat", "point pairs", "degenerate parts", "run lengths", "compressed"],
)
def test_every_segmentation_form_draws_the_same_mask(segmentation):
    assert np.array_equal(draw_seal({"segmentation": segmentation}), EXPECTED_MASK)


@pytest.mark.parametrize("record_id", ["1", 1.0])
def test_ids_match_across_json_types(record_id):
    annotation = {"image_id": record_id, "category_id": record_id, "segmentation": [POLYGON]}
    assert np.array_equal(draw_seal(annotation), EXPECTED_MASK)


@pytest.mark.parametrize("segmentation", [[[0, 0, 8, 0, 8, 6, 0, 6]], [], None, [[1, 2, 3]]])
def test_instance_of_unused_class_has_no_effect(segmentation):
    patch = {"category_id": 0, "segmentation": segmentation}
    assert np.array_equal(draw_seal({"segmentation": [POLYGON]}, patch), EXPECTED_MASK)


def test_annotation_without_category_is_uncategorised():
    (image,) = parse_coco(make_document({"category_id": None, "segmentation": POLYGON}), PATH)
    assert [instance.class_name for instance in image.instances] == [UNCATEGORISED]


@pytest.mark.parametrize(
    ("segmentation", "fault"),
    [
        ([], "only a box"),
        ([[]], "only a box"),
        ([POLYGON[:-1]], "odd number of coordinates"),
        ([[value / 8 for value in POLYGON]], "fractions and not pixels"),
        ([[value * 10 for value in POLYGON]], "outside the 8x6 frame"),
    ],
)
def test_unusable_segmentation_of_used_class_is_rejected(segmentation, fault):
    with pytest.raises(FileError, match=rf"coco\.json.*{fault}"):
        draw_seal({"segmentation": segmentation})


@pytest.mark.parametrize("counts", [[13, 3], [13, 300], "=3", "=3oo1"])
def test_run_lengths_must_cover_the_frame_exactly(counts):
    with pytest.raises(FileError, match="does not fit"):
        draw_seal({"segmentation": {"size": [6, 8], "counts": counts}})


@pytest.mark.parametrize(
    ("list_name", "record"),
    [("images", IMAGE | {"id": "1", "file_name": "b.jpg"}), ("categories", {"id": 1, "name": "x"})],
)
def test_duplicate_id_is_rejected(list_name, record):
    document = make_document()
    document[list_name].append(record)
    with pytest.raises(FileError, match=f"duplicate id 1 in `{list_name}`"):
        parse_coco(document, PATH)


@pytest.mark.parametrize("field", ["image_id", "category_id"])
def test_undefined_id_is_rejected(field):
    with pytest.raises(FileError, match=f"{field} 7"):
        parse_coco(make_document({field: 7}), PATH)
