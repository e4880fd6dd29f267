"""Tables that are stored as text. Arrow splits the lines; what a cell means is decided here."""
