"""Shows what happened: history, receipts, logs and the HTML report. Nothing here writes state."""
