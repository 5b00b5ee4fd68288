"""The model behind `pcodec`: it predicts each weight and the size of the error."""
