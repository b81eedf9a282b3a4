"""Generated activity for `looptally demo`. It enters the store the way a real client's does."""
