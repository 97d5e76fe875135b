"""Tables and predictions, written in the format that a file's name asks for."""
