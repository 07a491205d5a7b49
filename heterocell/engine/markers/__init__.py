"""Which features predict a cell's fate: support vector machines, scored on held-out cells."""
