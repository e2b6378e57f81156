"""The queue, drafts and submissions."""
