"""From pods that fit nowhere to raised floors. `growth` is the way in."""
