"""Tell other systems of finished jobs and of changes to the model in use."""
