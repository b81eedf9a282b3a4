"""The application: wiring, query API, pages, command line and session catalog."""
