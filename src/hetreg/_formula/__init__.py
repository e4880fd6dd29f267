"""Formula text, and the columns that it stands for."""
