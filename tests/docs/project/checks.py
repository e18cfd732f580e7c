def polite(output):
    return "!" not in output
