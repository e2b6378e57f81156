"""PRM800K, both phases: one line is one person's pass over one solution."""
