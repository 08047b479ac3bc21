"""Integrations with other frameworks. Each is imported only by applications that use it."""
