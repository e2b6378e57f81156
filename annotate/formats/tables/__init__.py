"""Tables of any layout: their cells, their columns' names, and our own row a step."""
