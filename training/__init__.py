"""Data sets, composed scenes, losses and the training loop."""
