"""Presentation of results: tables, plots and HTML pages."""
