"""A network with its loader, outside this process: the model file, the authors' checkpoints, and exports."""
