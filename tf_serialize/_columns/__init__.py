"""Turns values of any kind into columns."""
