"""Long simulations that test what the docs claim. Each has a quick version among the tests."""
