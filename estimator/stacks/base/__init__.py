"""What the stacks' modules are written with. No stack's own options stand here."""
