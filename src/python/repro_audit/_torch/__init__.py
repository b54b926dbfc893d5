"""Finds the moments of PyTorch training, and describes its objects to the state machine."""
