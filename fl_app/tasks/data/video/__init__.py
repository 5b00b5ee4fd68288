"""Video data sets: finding clips, decoding them once, and sampling from them."""
