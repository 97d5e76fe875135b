"""How a new site's unlabelled rows differ from the training sites, by more than those differ themselves."""
