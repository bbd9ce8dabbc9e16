"""Drover's native program, and the launcher that starts it on the installed PyTorch."""
