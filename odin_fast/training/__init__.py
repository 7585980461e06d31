"""The one training loop, with its steppers, its feed and its checkpoints. Private."""
