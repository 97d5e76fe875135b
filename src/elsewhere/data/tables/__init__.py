"""Tables: from files, folders and frames to typed columns.

A table is read in two steps.

1. `table.Table` gathers the cells as the source had them. `formats` recognises each file and hands it to
   `delimited`, `workbooks`, `columnar`, `statistical` or `records`, which return a `dialect.Part`.
2. `reader.Reader` turns the cells into floats, times and categories. `kinds` decides what a column holds,
   `notation` decides how a file writes numbers and dates, and `cells` reads a single cell.
"""
