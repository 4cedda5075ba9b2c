"""Rendering, with Jinja2."""
