"""Tables of calls, offers and outcomes: which column means what."""
