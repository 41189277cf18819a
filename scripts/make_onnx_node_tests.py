"""Writes ONNX's own tests of its operators to `target/onnx/nodes`.

Those of other domains, those that draw random numbers, and those whose data are not NumPy arrays are left out.

    python scripts/make_onnx_node_tests.py
    cargo test -p frit-onnx --test peers nodes -- --ignored
"""

import warnings
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases
from onnx_cases import emptied, write_data, write_model

RANDOM = ("test_bernoulli", "test_training_dropout")


def main() -> None:
    folder = emptied(Path(__file__).parent.parent / "target/onnx/nodes")
    warnings.simplefilter("ignore")
    for case in collect_testcases():
        assert case.model is not None and case.data_sets is not None
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        is_random = case.name.startswith(RANDOM) and "zero_ratio" not in case.name
        is_plain = all(isinstance(value, np.ndarray | np.generic) for value in [*inputs, *outputs])
        if is_random or not is_plain or any(node.domain for node in graph.node):
            continue
        write_model(folder, case.name, case.model.SerializeToString(), relative=case.rtol, absolute=case.atol)
        named = [
            {port.name: np.asarray(value) for port, value in zip(ports, values, strict=True)}
            for ports, values in ((graph.input, inputs), (graph.output, outputs))
        ]
        write_data(folder, case.name, *named)


if __name__ == "__main__":
    main()
