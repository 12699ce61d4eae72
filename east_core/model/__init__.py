"""The network, its losses, and the model directory with its ONNX graph. `config` and `directory` need no torch."""
