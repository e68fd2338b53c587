"""A Log to arrays: usage, contexts, folds and problems."""
