"""Pure rules over plain values: no I/O, and no clock of their own."""
