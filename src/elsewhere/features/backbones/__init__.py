"""Pretrained and fixed networks that turn images, texts and signals into features."""
