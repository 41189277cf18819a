"""Writes whole models to `target/onnx/models`, with what ONNX Runtime gives for them.

`light` is the nine image models that come with the `onnx` package. `minilm` downloads 110 MB.

    python scripts/make_onnx_model_tests.py light minilm
    cargo test -p frit-onnx --test peers models -- --ignored
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx_cases import emptied, runtime_outputs, write_data, write_model

RANDOM = np.random.default_rng(0)


def light(folder: Path) -> None:
    for path in sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx")):
        model = onnx.load(path)
        graph = model.graph
        # All their weights are equal, so the softmax at the end is flat whatever comes before it.
        if graph.node[-1].op_type == "Softmax":
            graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info(graph.node.pop().input[0]))
        stored = {initializer.name for initializer in graph.initializer}
        image = next(port.name for port in graph.input if port.name not in stored)
        inputs = {image: RANDOM.random((1, 3, 224, 224), np.float32)}
        write_model(folder, path.stem, model.SerializeToString())
        write_data(folder, path.stem, inputs, runtime_outputs(model.SerializeToString(), inputs))


def minilm(folder: Path) -> None:
    # A difference in the last bit can round to another byte, which each later layer then makes larger.
    for name, tolerances in {"model": {}, "model_quantized": {"of_largest": 0.1}}.items():
        model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")).read_bytes()
        write_model(folder, f"minilm_{name}", model, **tolerances)
        for batch, length in [(1, 1), (1, 16), (3, 7), (2, 61), (8, 128)]:
            tokens = RANDOM.integers(1000, 30000, (batch, length))
            # Each row is shorter than the one before, and the last of eight is all padding.
            mask = np.arange(length) < length - np.arange(batch)[:, None] * length // 7
            inputs = {"input_ids": tokens, "attention_mask": mask.astype(np.int64), "token_type_ids": tokens % 2}
            write_data(folder, f"minilm_{name}.{batch}x{length}", inputs, runtime_outputs(model, inputs))


if __name__ == "__main__":
    target = emptied(Path(__file__).parent.parent / "target/onnx/models")
    for group in sys.argv[1:]:
        {"light": light, "minilm": minilm}[group](target)
