"""What every other part shares: tasks, batches, metrics, settings, seeds and errors."""
