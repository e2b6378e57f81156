"""Accounts, roles, and the ways in: passwords, links and tokens."""
