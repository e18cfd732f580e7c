"""Shadow: a candidate version runs on a production task's input, answers nobody, and changes nothing."""
