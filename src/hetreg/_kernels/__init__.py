"""Compiled code: columns, the passes over them, and the small algebra between passes."""
