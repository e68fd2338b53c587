"""Results to sections, figures, files and configs. Computes no statistic."""
