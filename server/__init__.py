"""The HTTP and gRPC process."""
