"""Manifests, the commit, and what a path holds."""
