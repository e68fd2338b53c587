"""Keep, defer, drop or unknown for each tool."""
