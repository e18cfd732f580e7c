"""The layers of the seam. Each takes a step and the way onward, and returns the step's answer."""
