"""Write a policy as one ONNX file, from raw observation to action."""
