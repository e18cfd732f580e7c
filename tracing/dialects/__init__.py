"""Reading spans from any instrumentation. What each one calls a thing is in `tables`; the readers have no branches."""
