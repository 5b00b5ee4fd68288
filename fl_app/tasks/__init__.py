"""What is trained: data, models and the training loop."""
