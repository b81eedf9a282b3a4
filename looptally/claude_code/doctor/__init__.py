"""The checks of `looptally doctor` that concern the client: its configuration, and the routes that it would take."""
