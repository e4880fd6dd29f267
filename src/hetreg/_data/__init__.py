"""Arrays and frames as tables, columns, labels and designs."""
