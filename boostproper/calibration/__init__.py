"""Temperature scaling and per-class slopes, fitted on validation margins."""
