"""Exports shaped for one way of training each. Every function here yields rows."""
