"""Several worker processes under one parent, which runs no job and never imports the app."""
