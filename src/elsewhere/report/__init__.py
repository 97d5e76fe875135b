"""A `Summary` in words, tables and plots: for a terminal, a page, a notebook, a paper or a spreadsheet."""
