"""The REST API of hosted agents."""
