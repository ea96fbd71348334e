"""The modules that users assemble, one per file. Import them from `adversharing`."""
