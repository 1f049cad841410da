"""What each group has, may have and costs, as every step of a decision sees it."""
