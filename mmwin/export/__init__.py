"""Export to ONNX for any batch and image size, verified in ONNX Runtime before it is written."""

from mmwin.export.exporter import ExportResult, export_onnx

__all__ = ["ExportResult", "export_onnx"]
