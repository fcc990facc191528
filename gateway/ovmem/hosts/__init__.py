"""The agents that ovmem serves: one folder each, behind one interface."""
