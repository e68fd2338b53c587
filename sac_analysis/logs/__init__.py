"""Files to one DuckDB dataset, and a dataset to a Log."""
