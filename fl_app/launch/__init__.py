"""Starting simulations."""
