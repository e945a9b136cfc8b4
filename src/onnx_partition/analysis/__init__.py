"""The result of a prediction: its hazards and causes, its JSON, and the gate."""
