"""What proposes candidates. Each sees only numbers and rewards, and never a model or an image."""
