"""Actors as ONNX models that Unity loads."""
