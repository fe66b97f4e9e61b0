"""All that a visitor has entered, and every way to change it. Nothing here draws anything, so it is tested alone.

Four rules hold: what is shown is what is used; nothing goes without a note and an undo; looking changes nothing; and
every state has a link that opens it.
"""
