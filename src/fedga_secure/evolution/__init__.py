"""Fitness reports in, a plan out. Nothing here sees a model."""
