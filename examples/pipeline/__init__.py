"""A document pipeline with paid calls and an approval, that survives a killed worker."""
