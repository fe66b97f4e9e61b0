"""From an estimate to a decision: options under limits, the model that a budget buys, reservations, programmes."""
