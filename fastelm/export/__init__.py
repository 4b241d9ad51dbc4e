"""Serialization of fitted models: the model file, ONNX graphs and weight tables."""
