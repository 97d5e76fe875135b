"""Encoders, which turn a row into a representation z, and heads, which predict from z."""
