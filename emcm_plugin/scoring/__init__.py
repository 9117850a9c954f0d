"""From blocks of rows to one score for each row."""
