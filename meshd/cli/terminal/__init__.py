"""What commands share about the terminal: output, the keyboard, and following a run or a turn."""
