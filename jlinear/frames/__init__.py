"""What the columns of a table mean: dates, categories, class labels and formulas."""
