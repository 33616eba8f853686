"""Multiple alignment: anchors, a guide tree, and progressive joins."""
