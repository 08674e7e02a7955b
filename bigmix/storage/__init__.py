"""Files and stores: inputs, results, model files and checkpoints."""
