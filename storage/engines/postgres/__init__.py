"""The PostgreSQL engine, which several receivers can share."""
