"""Getting trials trained: the run folder, the dispatcher, and the workers that it hands units to."""
