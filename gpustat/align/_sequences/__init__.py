"""Sequences, profiles and scoring schemes: packed, checked and matched with each other."""
