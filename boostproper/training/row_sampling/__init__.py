"""Row sampling: the booster finds its splits on an importance sample, and the leaves are fitted to all rows."""
