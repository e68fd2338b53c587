"""Evidence to a verdict, a fitted router or a comparison."""
