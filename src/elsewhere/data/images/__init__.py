"""Images as rows: how their files are found, decoded and scaled."""
