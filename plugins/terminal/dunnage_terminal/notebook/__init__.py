"""Integration with IPython. This package is imported only if an IPython shell is running."""
