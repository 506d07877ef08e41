"""Model files: fitted estimators as plain data, which can be opened without trusting whoever wrote them."""
