"""Torch modules as ONNX files, by torch's own exporter."""

import warnings

import torch


class _Logits(torch.nn.Module):
    def __init__(self, module, names, options):
        super().__init__()
        self.module, self.names, self.options = module, names, options

    def forward(self, *inputs):
        return self.module(**dict(zip(self.names, inputs, strict=True)), **self.options).logits


def export(
    module, path, *, names=("input_ids", "attention_mask"), shape=None, dtype=torch.int64, named=True, **options
):
    """`shape` fixes the size of a batch. Without `named`, the inputs get whatever names the exporter gives them."""
    ids = torch.ones(shape or (2, 6), dtype=dtype)
    mask = ids.clone()
    mask[-1, -1] = 0  # so that the trace does not take the path for batches without padding
    called = list(names) if named else [f"input.{at}" for at in range(len(names))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Logits(module, names, options).eval(),
            tuple({"input_ids": ids, "attention_mask": mask}.get(name, 0 * ids) for name in names),
            str(path),
            input_names=called,
            output_names=["logits"],
            dynamic_axes=None if shape else {name: {0: "batch", 1: "tokens"} for name in called},
            dynamo=False,
        )
    return str(path)
