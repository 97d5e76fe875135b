"""From image files to a network's inputs: framing, pretrained backbones, and their cached results."""
