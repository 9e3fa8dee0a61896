"""Drop-in replacements for the modules in existing speech emotion code."""
