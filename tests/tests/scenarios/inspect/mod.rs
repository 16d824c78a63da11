//! The commands that read, explain, preview and change many objects at once.
