"""Problems to a chosen penalty: resampling and held-out coverage."""
