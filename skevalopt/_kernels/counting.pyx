"""Counting of class labels."""
