"""Evidence from single runs: reruns, errors, substitutes and suspect outcomes."""
