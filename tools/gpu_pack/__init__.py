"""The parts of tools/pack-for-gpu."""
