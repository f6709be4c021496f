"""What a failure is, and the rules that tell its cause from facts alone."""
