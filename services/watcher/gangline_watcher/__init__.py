"""The watcher: turns cluster events into input topics."""
