"""Result tables: `python -m experiments TABLE --dataset_dir D --output_dir O`."""
