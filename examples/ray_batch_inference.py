"""Runs an artifact over a data set with Ray Data. No worker compiles anything.

    pip install "ray[data]"
    berth compile model.onnx -o model.berth
    python examples/ray_batch_inference.py model.berth rows.npz predictions.npz

`rows.npz` has an array for each input, with one row for each item. On a cluster, the artifact must
be at the same path on every node; the workers of one node share its mapped weights.
"""

import argparse
from pathlib import Path

import numpy as np

import berth

Batch = dict[str, np.ndarray]


class Predictor:
    """One for each Ray actor. A batch may have any number of rows."""

    def __init__(self, artifact: Path, threads: int = 1) -> None:
        self.session = berth.Session(artifact, threads=threads)

    def __call__(self, batch: Batch) -> Batch:
        feed = {tensor.name: batch[tensor.name] for tensor in self.session.get_inputs()}
        outputs = zip(self.session.get_outputs(), self.session.run(None, feed), strict=True)
        return {"row": batch["row"]} | {tensor.name: array for tensor, array in outputs}


def main() -> None:
    import ray

    parser = argparse.ArgumentParser(description="Batch inference from an artifact.")
    parser.add_argument("artifact", type=Path)
    parser.add_argument("rows", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()

    columns = dict(np.load(options.rows))
    items = [
        {"row": row, **dict(zip(columns, values, strict=True))}
        for row, values in enumerate(zip(*columns.values(), strict=True))
    ]
    predictions = ray.data.from_items(items).map_batches(
        Predictor,
        fn_constructor_args=[options.artifact.absolute()],
        batch_size=options.batch_size,
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        num_cpus=1,
    )
    results = predictions.take_batch(len(items))
    order = np.argsort(results.pop("row"))
    np.savez(options.predictions, **{name: array[order] for name, array in results.items()})


if __name__ == "__main__":
    main()
