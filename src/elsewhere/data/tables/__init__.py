"""Every source of rows, as one typed frame."""
