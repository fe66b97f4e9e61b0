"""From a speed to hours, their range and money."""
