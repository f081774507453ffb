"""Tree traversal: bins the features once, and then finds each row's leaf exactly as the booster would."""
