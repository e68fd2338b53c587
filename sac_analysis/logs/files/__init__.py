"""Files to rows and records: a reader for each kind of file, a parser for each kind of value."""
