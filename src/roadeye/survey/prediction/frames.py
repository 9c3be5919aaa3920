"""The models' results for one frame, on the ground raster. They do not depend on other frames."""

import base64
import json
import math
import zlib
from dataclasses import asdict, dataclass, replace

import cv2
import numpy as np
from scipy.special import expit, logit

from roadeye.core.errors import FileError
from roadeye.data.formats.frames import InputFrame
from roadeye.data.formats.images import Size, get_size
from roadeye.data.formats.labelme import Shape
from roadeye.inference.model import Model
from roadeye.inference.quality import FrameAssessment, assess_frame
from roadeye.survey.geometry.cameras import Camera, RasterLogits, resize_frame
from roadeye.survey.geometry.lanes import Marking, fit_markings
from roadeye.tasks.cracks.components import Component, find_components
from roadeye.tasks.cracks.params import CrackThresholds
from roadeye.tasks.cracks.postprocessing import filter_components, threshold_logits

_CONFIDENCE_SAMPLE_COUNT = 500
_MIN_ASPECT_RATIO = 1.5
_ANISOTROPY_FAULTS = ("blurred", "over-compressed")


@dataclass(frozen=True)
class Fragment:
    """A component of one frame's unfiltered mask, in raster pixels."""

    left: int
    top: int
    mask: np.ndarray
    """Boolean, with the size of the bounding box."""
    confidence: float
    """The mean probability of its pixels."""

    @property
    def right(self) -> int:
        """One past its last column."""
        return self.left + self.mask.shape[1]

    @property
    def bottom(self) -> int:
        """One past its last row."""
        return self.top + self.mask.shape[0]


@dataclass(frozen=True)
class FramePrediction:
    """The result for the nearest `row_count` rows of a frame's raster."""

    fragments: list[Fragment]
    row_count: int
    markings: list[Marking]
    uncertain_fraction: float
    """The fraction of the logits that are within 1 of the threshold."""
    warning: str | None
    """How the frame differs from those that the model was trained on."""
    signature: str
    """For `is_same_view` and `is_identical`."""

    def encode(self) -> bytes:
        """Serialise it as JSON, for the journal and for Dask."""
        fragments = [
            [f.left, f.top, f.mask.shape, _pack_mask(f.mask), f.confidence] for f in self.fragments
        ]
        return json.dumps(asdict(replace(self, fragments=[])) | {"fragments": fragments}).encode()

    @classmethod
    def decode(cls, content: bytes) -> FramePrediction:
        """Invert `encode`."""
        fields = json.loads(content)
        fields["fragments"] = [
            Fragment(left, top, _unpack_mask(bits, shape), confidence)
            for left, top, shape, bits, confidence in fields["fragments"]
        ]
        return cls(**fields)


def _pack_mask(mask: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(mask).tobytes(), 1)).decode()


def _unpack_mask(text: str, shape: list[int]) -> np.ndarray:
    bits = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).view(bool)


class FramePredictor:
    """Runs the crack model, and any lane model, on the frames of `camera`. It is thread-safe."""

    def __init__(self, camera: Camera, cracks: Model, lanes: Model | None) -> None:
        self.camera, self.cracks, self.lanes = camera, cracks, lanes
        assert isinstance(cracks.thresholds, CrackThresholds)
        self.thresholds = cracks.thresholds
        self._region, self._aspect_ratio = camera.measured_region, camera.pixel_aspect_ratio

    def predict_frame(self, frame: InputFrame, row_count: int) -> FramePrediction:
        """Predict the raster's nearest `row_count` rows. Raises `FileError` if it is unusable."""
        camera = self.camera
        original = frame.read(colour=False)
        grey = self._conform_size(original, frame.name)
        assessment = self._assess_frame(grey)
        if assessment.fault:
            raise FileError(frame.name, assessment.fault, "Check the camera and the lighting")
        warning = assessment.warning
        if grey is not original:
            warning = "unfamiliar size ({}x{}, resized to the survey's {}x{})".format(
                *get_size(original), *camera.frame_size
            )
        logits = camera.predict_logits(self.cracks, grey, row_count)
        fragments = [
            Fragment(part.left, part.top, part.mask, _compute_confidence(part, logits))
            for part in find_components(self._compute_mask(logits, row_count))
        ]
        distances = np.abs(logits.values[::2, ::2] - np.float32(logit(self.thresholds.threshold)))
        return FramePrediction(
            fragments,
            row_count,
            self._predict_markings(frame),
            float((distances < 1).mean()),
            warning,
            assessment.signature,
        )

    def predict_shapes(self, frame: InputFrame) -> tuple[list[Shape], Size]:
        """Return the frame's filtered cracks as labelme shapes in its own pixels, and its size."""
        camera, original = self.camera, frame.read(colour=False)
        grey = self._conform_size(original, frame.name)
        if camera.resamples:
            logits = camera.predict_logits(self.cracks, grey, camera.row_count)
            raster = filter_components(
                self._compute_mask(logits, camera.row_count), self.thresholds
            )
            mask = cv2.warpPerspective(raster.mask, camera.raster_to_frame, camera.frame_size)
        else:
            mask = self.cracks.predict(grey).mask
        mask = (resize_frame(mask, get_size(original)) > 127).view(np.uint8)
        unfiltered = filter_components(mask, CrackThresholds(threshold=0.5))
        return unfiltered.convert_to_shapes(self.cracks.bundle.label), get_size(original)

    def _assess_frame(self, grey: np.ndarray) -> FrameAssessment:
        """Assess the measured region, allowing for pixels that are elongated on the ground.

        Those make a sharp frame appear blurred across the road, so such a frame is assessed again
        with the square root of their aspect ratio removed. Removing all of it hides motion blur.
        """
        camera, statistics = self.camera, self.cracks.bundle.frame_statistics
        first = self.cracks.assess_frame(
            grey, mm_per_px=camera.frame_mm_per_px, region=self._region
        )
        fault = first.fault or ""
        if self._aspect_ratio < _MIN_ASPECT_RATIO or not fault.startswith(_ANISOTROPY_FAULTS):
            return first
        road = grey[self._region]
        width = max(1, round(road.shape[1] / math.sqrt(self._aspect_ratio)))
        narrowed = cv2.resize(road, (width, len(road)), interpolation=cv2.INTER_AREA)
        size = None if camera.resamples else camera.frame_size
        second = assess_frame(narrowed, statistics, size=size)
        # Resizing erases JPEG blocks, so the second assessment cannot rule them out.
        warning = fault if fault.startswith("over-compressed") else second.warning
        return FrameAssessment(second.fault, warning, first.signature)

    def _conform_size(self, image: np.ndarray, name: str) -> np.ndarray:
        """Resize a frame that has the camera's aspect ratio at another resolution."""
        size, expected = get_size(image), self.camera.frame_size
        if not math.isclose(size[0] / size[1], expected[0] / expected[1], rel_tol=0.005):
            fault = "{}x{}, unlike the survey's {}x{}".format(*size, *expected)
            raise FileError(name, fault, "Survey each camera's frames separately")
        return resize_frame(image, expected)

    def _compute_mask(self, logits: RasterLogits, row_count: int) -> np.ndarray:
        """Return the (row_count, column_count) 0/255 raster. It is filtered after joining."""
        mask = threshold_logits(logits.values, self.thresholds.threshold, logits.size)
        raster = mask[logits.top :, logits.left :][:row_count, : self.camera.column_count]
        return np.ascontiguousarray(raster)

    def _predict_markings(self, frame: InputFrame) -> list[Marking]:
        if self.lanes is None:
            return []
        rgb = self._conform_size(frame.read(colour=True), frame.name)
        return fit_markings(self.lanes.predict(rgb).lanes, self.camera)


def _compute_confidence(component: Component, logits: RasterLogits) -> float:
    """Return the mean probability over a regular sample of the component's pixels."""
    stride = component.area_px // _CONFIDENCE_SAMPLE_COUNT + 1
    rows, columns = np.divmod(np.flatnonzero(component.mask)[::stride], component.mask.shape[1])
    pixels = np.c_[rows + component.top + logits.top, columns + component.left + logits.left]
    shape = logits.values.shape
    cells = ((pixels + 0.5) * shape / logits.size[::-1]).astype(int)
    return float(expit(logits.values[*np.minimum(cells, np.subtract(shape, 1)).T]).mean())
