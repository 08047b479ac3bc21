"""Catalogue a folder with backwave. Read jobs.py first, then __main__.py; run `make demo`."""
