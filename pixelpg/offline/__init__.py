"""After training: evaluate, record, plot, compare, collect, predict and export."""
