"""The measurements behind reports/quail.md."""
