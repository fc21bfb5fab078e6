"""Optimisers, schedules and averaging."""
