"""Runs one benchmark, or all. The last line of each is JSON, and its `value` is the figure."""

import argparse
import importlib
import json

# name: (module, arguments of its `run`)
BENCHMARKS = {
    "loss": ("training", {"recipe": "chest_ct", "what": "loss", "studies": 16}),
    "step_brain_4": ("training", {"recipe": "brain_mri", "what": "step", "series": 4, "body": 0.65}),
    "step_brain_10": ("training", {"recipe": "brain_mri", "what": "step", "series": 10, "body": 0.65}),
    "step_chest": ("training", {"recipe": "chest_ct", "what": "step", "body": 0.7}),
    "step_chest_dense": ("training", {"recipe": "chest_ct", "what": "step"}),
    "score": ("training", {"recipe": "brain_mri", "what": "score", "studies": 1, "series": 4, "body": 0.65}),
    "compile_layers": ("compiling", {}),
    "data_wait": ("data_wait", {}),
    "load_nifti": ("loading", {"kind": "nifti"}),
    "load_dicom": ("loading", {"kind": "dicom"}),
    "batch_memory": ("batch_memory", {}),
    "evaluation_memory": ("evaluation_memory", {}),
    "long_run_memory": ("long_run_memory", {}),
    "interfaces": ("interfaces", {}),
    "confidence_overhead": ("confidence_overhead", {}),
    "noisy_reports": ("noisy_reports", {}),
    "ultrasound_overhead": ("ultrasound_overhead", {}),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="?", choices=BENCHMARKS)
    chosen = parser.parse_args().name
    for name in [chosen] if chosen else BENCHMARKS:
        module, arguments = BENCHMARKS[name]
        print(
            json.dumps({"name": name, **importlib.import_module(f"benchmarks.{module}").run(**arguments)}), flush=True
        )
