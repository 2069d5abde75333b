"""Write the fixed values from the package, unless the naive definitions disagree with it."""

import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from . import inputs, naive, ours

with tempfile.TemporaryDirectory() as folder:
    for name, (kind, given, tolerance) in inputs.cases(Path(folder)).items():
        values = getattr(ours, kind)(*given)
        torch.testing.assert_close(values, getattr(naive, kind)(*given), rtol=0, atol=tolerance)
        values = {key: value.detach().clone().contiguous() for key, value in values.items()}
        save_file(values, Path(__file__).with_name(f"{name}.safetensors"))
