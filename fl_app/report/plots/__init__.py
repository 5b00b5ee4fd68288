"""Each module draws the plots of one subject, and only those that apply to the runs."""
