"""What every layer uses: errors, checks on options, types, and reports."""
