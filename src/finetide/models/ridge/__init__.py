"""The ridge and the blend: kernel ridge regression over words and a frozen encoder's vectors."""
