"""Statuses, precision, input checks, small solves, blocks and sharding."""
