"""Ways to get text from a language model, behind one protocol."""
