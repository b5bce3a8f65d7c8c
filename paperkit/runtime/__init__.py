"""The machinery that training calls: devices, worker processes, distributed training and checkpoints."""
