"""The small text tower that learns words from the reports, and the rule for which it may learn."""
