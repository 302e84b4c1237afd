"""Acts when nobody is watching, through control."""
