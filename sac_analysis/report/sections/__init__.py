"""One file per question: a result in, the section that answers it out."""
