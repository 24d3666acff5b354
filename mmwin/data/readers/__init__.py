"""One reader per annotation format. Box and polygon readers all produce `ImageAnnotations`."""

from mmwin.data.readers.base import AnnotationReader, ImageAnnotations
from mmwin.data.readers.coco import CocoReader
from mmwin.data.readers.cvat import CvatReader
from mmwin.data.readers.labelme import LabelMeReader
from mmwin.data.readers.voc import PascalVocReader
from mmwin.data.readers.yolo import YoloReader

__all__ = ["READERS", "AnnotationReader", "ImageAnnotations"]

#: In order of priority, for a directory that contains several formats.
READERS: tuple[type[AnnotationReader], ...] = (
    CocoReader,
    CvatReader,
    LabelMeReader,
    PascalVocReader,
    YoloReader,
)
