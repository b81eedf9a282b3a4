"""The running server: settings, listeners and the threads beside them."""
