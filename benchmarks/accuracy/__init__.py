"""What tools/accuracy.py runs."""
